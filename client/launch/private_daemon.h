#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <vector>

#include "base/file.h"

namespace tracerd::launch {

// A daemon for one trace, which needs no root. It saves what it has and exits when we do, even if
// we are killed.
class PrivateDaemon {
 public:
  // The daemon records on `output`'s volume if it can, and leaves room there for the job.
  // With an empty `runtime_dir` it makes up a new one.
  static absl::StatusOr<std::unique_ptr<PrivateDaemon>> Start(
      const std::filesystem::path& output, const std::string& runtime_dir,
      const std::vector<std::string>& flags = {});
  // Those of this user's that have, or had, the flight recorder on.
  static std::vector<std::string> FlightRuntimeDirs();

  PrivateDaemon() = default;
  PrivateDaemon(const PrivateDaemon&) = delete;
  PrivateDaemon& operator=(const PrivateDaemon&) = delete;
  // Leaves the state directory if it still holds a trace.
  ~PrivateDaemon();

  // The job has been sent SIGTERM. A flight recorder saves a snapshot if the job goes on.
  void TellOfTermination() const;

  const std::filesystem::path& runtime_dir() const { return runtime_dir_; }
  const std::filesystem::path& state_dir() const { return state_dir_; }

 private:
  std::filesystem::path runtime_dir_;
  std::filesystem::path state_dir_;
  UniqueFd lifeline_;
  pid_t pid_ = 0;
};

// For a private daemon that is to sample those processes and their descendants, agent or not.
std::vector<std::string> WatchFlags(const std::vector<int32_t>& pids, bool takes_native);

}  // namespace tracerd::launch
