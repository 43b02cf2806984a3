// The calls of proto/tracerd.proto, with deadlines and with errors for people.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/status.h"
#include "base/tls_files.h"
#include "proto/tracerd.pb.h"

namespace tracerd::fleet {

class DaemonClient {
 public:
  using Timeout = std::chrono::microseconds;
  static constexpr std::chrono::seconds kDefaultTimeout{15};

  // Looks where agents look. Unavailable if no daemon answers there.
  static absl::StatusOr<DaemonClient> Find();
  // Failing that, the private daemon of this user's `tracectl run --flight-recorder`.
  static absl::StatusOr<DaemonClient> FindToLookAt();
  static absl::StatusOr<DaemonClient> Connect(const std::string& runtime_dir);
  // It connects at the first call. The daemon's certificate must be for `name`.
  static DaemonClient Remote(const std::string& address, const std::string& name,
                             const TlsFiles& tls, Timeout timeout);

  void set_timeout(Timeout timeout) { timeout_ = timeout; }

  const std::string& runtime_dir() const { return runtime_dir_; }

  absl::StatusOr<v1::ListProcessesResponse> ListProcesses(const v1::Selector& selector) const;
  absl::StatusOr<v1::Capture> Start(const v1::StartCaptureRequest& request) const;
  absl::StatusOr<v1::StopCaptureResponse> Stop(const v1::StopCaptureRequest& request) const;
  absl::StatusOr<v1::GetStatusResponse> GetStatus() const;
  absl::StatusOr<std::vector<v1::Capture>> ListCaptures() const;
  absl::StatusOr<v1::GetClockResponse> GetClock() const;
  // It resumes if the connection breaks, until nothing has come for the timeout.
  absl::Status Download(const std::string& id,
                        const std::function<absl::Status(const v1::TracePiece&)>& on_piece) const;
  absl::Status Delete(const std::string& id) const;
  absl::StatusOr<v1::Capture> TakeSnapshot(const v1::TakeSnapshotRequest& request) const;
  absl::StatusOr<std::vector<v1::ProcessStacks>> GetStacks(
      const v1::GetStacksRequest& request) const;
  absl::StatusOr<std::vector<v1::Job>> ListJobs(const v1::ListJobsRequest& request) const;
  // Each call of the result waits for the next update.
  using ActivityFeed = std::function<absl::StatusOr<v1::Activity>()>;
  ActivityFeed WatchActivity(const v1::WatchActivityRequest& request) const;

 private:
  struct Channel;

  std::string runtime_dir_;  // empty on TCP
  Timeout timeout_ = kDefaultTimeout;
  std::shared_ptr<Channel> channel_;
};

// Newest first; all of them if `job` is empty.
absl::StatusOr<std::vector<v1::Capture>> CapturesOfJob(const DaemonClient& daemon,
                                                       const std::string& job);

}  // namespace tracerd::fleet
