#include "client/fleet/capture_session.h"

#include <fmt/format.h>

#include "client/fleet/agent_protocol.h"
#include "client/fleet/download.h"

namespace tracerd::fleet {

absl::StatusOr<CaptureSession> CaptureSession::Open(absl::StatusOr<DaemonClient> shared,
                                                    OutputFile output,
                                                    const std::string& private_dir) {
  if (shared.ok()) {
    // What ails a daemon that gives no status is for Start to report.
    const absl::StatusOr<v1::GetStatusResponse> status = shared->GetStatus();
    if (!status.ok() || CheckRecordsOurAgent(*status).ok())
      return CaptureSession(nullptr, *std::move(shared), std::move(output));
  }
  return OpenPrivate({}, std::move(output), private_dir);
}

absl::StatusOr<CaptureSession> CaptureSession::OpenPrivate(const std::vector<std::string>& flags,
                                                           OutputFile output,
                                                           const std::string& private_dir) {
  ASSIGN_OR_RETURN(std::unique_ptr<launch::PrivateDaemon> own,
                   launch::PrivateDaemon::Start(output.path(), private_dir, flags));
  ASSIGN_OR_RETURN(DaemonClient daemon, DaemonClient::Connect(own->runtime_dir()));
  return CaptureSession(std::move(own), std::move(daemon), std::move(output));
}

absl::Status CaptureSession::ChangeToPrivateDaemon() {
  ASSIGN_OR_RETURN(own_daemon_, launch::PrivateDaemon::Start(output_.path(), ""));
  ASSIGN_OR_RETURN(daemon_, DaemonClient::Connect(own_daemon_->runtime_dir()));
  return absl::OkStatus();
}

absl::StatusOr<v1::Capture> CaptureSession::SaveLastSnapshot(
    const v1::ProcessExit& exit, std::span<const std::string> warnings) {
  v1::TakeSnapshotRequest request;
  *request.add_exits() = exit;
  ASSIGN_OR_RETURN(v1::Capture snapshot, daemon_.TakeSnapshot(request));
  id_ = snapshot.id();
  output_.RestoreDirectory();
  if (const absl::Status status = Download(daemon_, id_, output_, warnings); !status.ok()) {
    return absl::Status(status.code(), MessageOf(status) + " " + WhereTheTraceIs());
  }
  daemon_.Delete(id_).IgnoreError();
  return snapshot;
}

absl::StatusOr<v1::Capture> CaptureSession::Start(const v1::StartCaptureRequest& request) {
  ASSIGN_OR_RETURN(v1::Capture capture, daemon_.Start(request));
  id_ = capture.id();
  return capture;
}

absl::StatusOr<v1::Capture> CaptureSession::StopAndSave(v1::StopCaptureRequest request,
                                                        std::span<const std::string> warnings) {
  request.set_id(id_);
  // A stop may take minutes, which a daemon that does not answer at all must not be given.
  const absl::Status answer = daemon_.GetStatus().status();
  const absl::StatusOr<v1::StopCaptureResponse> stopped =
      answer.ok() ? daemon_.Stop(request) : answer;
  output_.RestoreDirectory();
  const absl::Status status =
      stopped.ok() ? Download(daemon_, id_, output_, warnings) : stopped.status();
  if (status.ok()) {
    // Someone else who stopped it may want it too.
    if (own_daemon_ || !stopped->is_repeat()) daemon_.Delete(id_).IgnoreError();
    return stopped->capture();
  }
  const bool has_died = own_daemon_ && absl::IsUnavailable(stopped.status());
  return absl::Status(status.code(), (has_died ? "the private daemon died." : MessageOf(status)) +
                                         " " + WhereTheTraceIs());
}

std::string CaptureSession::WhereTheTraceIs() const {
  if (id_.empty()) return "The flight recorder was not saved.";
  return own_daemon_ ? fmt::format("What was recorded is in {}/{}.trd.",
                                   own_daemon_->state_dir().string(), id_)
                     : fmt::format("`tracectl get {} -o FILE` fetches the trace.", id_);
}

void CaptureSession::Discard() {
  if (id_.empty()) return;
  v1::StopCaptureRequest request;
  request.set_id(id_);
  if (daemon_.Stop(request).ok()) daemon_.Delete(id_).IgnoreError();
}

}  // namespace tracerd::fleet
