// Makes a stopped thread start another, which takes the GIL and runs some Python.
//
// The code for that goes into the padding after a library's own. One write of the registers sends
// the thread there, and it finds its own way back. So we may be killed at any moment.
#pragma once

#include <optional>
#include <string>

#include "client/attach/safe_point.h"

namespace tracerd::attach {

struct Place {
  uint64_t address = 0;
  std::optional<int64_t> interrupted_call;  // the system call in which it was blocked
  uint64_t second_argument = 0;
  uint64_t stack_pointer = 0;
};
Place PlaceOf(const user_regs_struct& registers);
// The call in which it was blocked returns EINTR.
user_regs_struct WithInterruptedCall(user_regs_struct registers);

class ThreadStarter {
 public:
  // `source` is Python's. An error completes "because".
  static absl::StatusOr<ThreadStarter> Prepare(const Target& target, probes::NativeReader& symbols,
                                               const std::string& source);

  // `memory` is the target's, open for writing. If it fails, the thread goes on as it was.
  bool Start(int memory, const SafePoint& point) const;

 private:
  uint64_t address_ = 0;
  std::string code_;
};

}  // namespace tracerd::attach
