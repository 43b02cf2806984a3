// The calls of proto/tracerd.proto, with deadlines and with errors for people.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "proto/tracerd.pb.h"
#include "trace/base/status.h"

namespace tracerd {

class DaemonClient {
 public:
  // Looks where agents look. Unavailable if no daemon answers there.
  static absl::StatusOr<DaemonClient> Find();
  // Failing that, the private daemon of this user's `tracectl run --flight-recorder`.
  static absl::StatusOr<DaemonClient> FindToLookAt();
  static absl::StatusOr<DaemonClient> Connect(const std::string& runtime_dir);

  const std::string& runtime_dir() const { return runtime_dir_; }

  absl::StatusOr<v1::ListProcessesResponse> ListProcesses() const;
  absl::StatusOr<v1::Capture> Start(const v1::StartCaptureRequest& request) const;
  absl::StatusOr<v1::StopCaptureResponse> Stop(const v1::StopCaptureRequest& request) const;
  absl::StatusOr<v1::GetStatusResponse> GetStatus() const;
  absl::StatusOr<std::vector<v1::Capture>> ListCaptures() const;
  absl::Status Download(const std::string& id,
                        const std::function<absl::Status(const v1::TracePiece&)>& on_piece) const;
  absl::Status Delete(const std::string& id) const;
  absl::StatusOr<v1::Capture> TakeSnapshot(const v1::TakeSnapshotRequest& request) const;
  absl::StatusOr<std::vector<v1::ProcessStacks>> GetStacks(
      const v1::GetStacksRequest& request) const;
  // For as long as `on_activity` returns true.
  absl::Status WatchActivity(const v1::WatchActivityRequest& request,
                             const std::function<bool(const v1::Activity&)>& on_activity) const;

 private:
  struct Channel;

  std::string runtime_dir_;
  std::shared_ptr<Channel> channel_;
};

}  // namespace tracerd
