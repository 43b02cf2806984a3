#include "client/tracectl/capture_session.h"

#include <fmt/format.h>

#include "client/tracectl/download.h"

namespace tracerd {

absl::StatusOr<CaptureSession> CaptureSession::Open(absl::StatusOr<DaemonClient> shared,
                                                    OutputFile output) {
  if (shared.ok()) return CaptureSession(nullptr, *std::move(shared), std::move(output));
  ASSIGN_OR_RETURN(std::unique_ptr<PrivateDaemon> own, PrivateDaemon::Start(output.path()));
  ASSIGN_OR_RETURN(DaemonClient daemon, DaemonClient::Connect(own->runtime_dir()));
  return CaptureSession(std::move(own), std::move(daemon), std::move(output));
}

absl::StatusOr<v1::Capture> CaptureSession::Start(const v1::StartCaptureRequest& request) {
  ASSIGN_OR_RETURN(v1::Capture capture, daemon_.Start(request));
  id_ = capture.id();
  return capture;
}

absl::StatusOr<v1::Capture> CaptureSession::StopAndSave(v1::StopCaptureRequest request) {
  request.set_id(id_);
  const absl::StatusOr<v1::StopCaptureResponse> stopped = daemon_.Stop(request);
  const absl::Status status = stopped.ok() ? Download(daemon_, id_, output_) : stopped.status();
  if (status.ok()) {
    daemon_.Delete(id_).IgnoreError();
    return stopped->capture();
  }
  if (!own_daemon_) {
    return absl::Status(
        status.code(),
        fmt::format("{} `tracectl get {} -o FILE` fetches the trace.", MessageOf(status), id_));
  }
  return absl::Status(status.code(),
                      fmt::format("{} What was recorded is in {}/{}.trd.",
                                  stopped.ok() ? MessageOf(status) : "the private daemon died.",
                                  own_daemon_->state_dir().string(), id_));
}

void CaptureSession::Discard() {
  v1::StopCaptureRequest request;
  request.set_id(id_);
  if (daemon_.Stop(request).ok()) daemon_.Delete(id_).IgnoreError();
}

}  // namespace tracerd
