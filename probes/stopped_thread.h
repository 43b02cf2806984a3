// Holds one thread of another process still. If we are killed, the kernel lets it go on unchanged.
#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include <optional>
#include <utility>

#include "base/status.h"

namespace tracerd::probes {

class StoppedThread {
 public:
  // `tid` is in our namespace. PermissionDenied with an explanation, or Aborted if it has ended.
  static absl::StatusOr<StoppedThread> Stop(int32_t pid, uint32_t tid);

  StoppedThread(StoppedThread&& other) noexcept
      : tid_(std::exchange(other.tid_, 0)), cause_(other.cause_) {}
  StoppedThread& operator=(StoppedThread&&) = delete;
  ~StoppedThread();

  // False if a signal or a stop of the job's own came first.
  bool is_ours() const;
  std::optional<user_regs_struct> ReadRegisters() const;
  bool WriteRegisters(user_regs_struct registers) const;

 private:
  StoppedThread(pid_t tid, int cause) : tid_(tid), cause_(cause) {}

  pid_t tid_;
  int cause_;  // a signal, and above it ptrace's event
};

// Why we may not look into that process, and what to do about it.
absl::Status ExplainDenial(int32_t pid);

}  // namespace tracerd::probes
