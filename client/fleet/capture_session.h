// One capture that we start, end and save ourselves, on the host's daemon or on a private one.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/output_file.h"
#include "client/fleet/daemon_client.h"
#include "client/launch/private_daemon.h"

namespace tracerd::fleet {

class CaptureSession {
 public:
  // Starts a private daemon if `shared` is not ok, or would refuse our agent.
  static absl::StatusOr<CaptureSession> Open(absl::StatusOr<DaemonClient> shared, OutputFile output,
                                             const std::string& private_dir = "");

  // Always on a private daemon, which gets these flags. As a flight recorder, it has no capture
  // until the last snapshot.
  static absl::StatusOr<CaptureSession> OpenPrivate(const std::vector<std::string>& flags,
                                                    OutputFile output,
                                                    const std::string& private_dir = "");

  const DaemonClient& daemon() const { return daemon_; }
  const std::string& id() const { return id_; }
  const std::filesystem::path& output_path() const { return output_.path(); }

  // Before Start, or after it failed.
  absl::Status ChangeToPrivateDaemon();
  // Null on the host's daemon.
  const launch::PrivateDaemon* private_daemon() const { return own_daemon_.get(); }

  absl::StatusOr<v1::Capture> Start(const v1::StartCaptureRequest& request);
  // Moves the trace to the output, and adds `warnings` to it. If that fails, the error says where
  // the trace still is.
  absl::StatusOr<v1::Capture> StopAndSave(v1::StopCaptureRequest request,
                                          std::span<const std::string> warnings = {});
  absl::StatusOr<v1::Capture> SaveLastSnapshot(const v1::ProcessExit& exit,
                                               std::span<const std::string> warnings);
  void Discard();
  // A sentence, for when it could not be saved.
  std::string WhereTheTraceIs() const;

 private:
  CaptureSession(std::unique_ptr<launch::PrivateDaemon> own, DaemonClient daemon, OutputFile output)
      : own_daemon_(std::move(own)), daemon_(std::move(daemon)), output_(std::move(output)) {}

  std::unique_ptr<launch::PrivateDaemon> own_daemon_;
  DaemonClient daemon_;
  OutputFile output_;
  std::string id_;
};

}  // namespace tracerd::fleet
