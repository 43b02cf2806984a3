// Finds a Python thread that can start another thread, because it holds no allocator's lock.
//
// It is in the interpreter's or a package's own code, or it waits in a system call that no
// allocator makes. The interpreter must be alive too, so that a hung job is left as it is.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "client/attach/target.h"
#include "probes/native_reader.h"
#include "probes/python_reader.h"
#include "probes/stopped_thread.h"

namespace tracerd::attach {

struct SafePoint {
  probes::StoppedThread thread;
  user_regs_struct registers;
  uint32_t own_tid = 0;       // in its own namespace
  uint64_t thread_state = 0;  // its PyThreadState
  bool is_waiting = false;    // in a system call
  bool retries_call = false;  // after EINTR, once it has run Python's signal handlers
};

class SafePointFinder {
 public:
  // The target has Python, and must outlive it. With `takes_any_running`, a thread that runs need
  // not be at any place.
  SafePointFinder(const Target& target, probes::NativeReader& symbols, bool takes_any_running);

  // Stops at most one thread, for some microseconds unless it is the answer.
  absl::StatusOr<std::optional<SafePoint>> Try();
  // CPython misses a signal that comes while it hands the GIL over just before a blocking call, and
  // the loader makes it hand that over often. An interrupted call makes it look again.
  void WakeMainThread() const;
  // Some thread has run Python, or waits for input.
  bool has_seen_life() const { return has_seen_life_; }
  // As an idle pool's worker does.
  bool AwaitsWork() const;
  // Completes "because".
  std::string WhyNone() const;

 private:
  bool IsWorthStopping(uint32_t tid);
  bool IsSafe(uint32_t tid, SafePoint& point);
  bool RetriesCall(uint64_t stack_pointer) const;
  bool IsSafeCall(int64_t number, uint64_t second_argument) const;

  const Target& target_;
  std::optional<probes::PythonReader> python_;
  bool takes_any_running_;
  bool has_other_allocator_;
  Range evaluation_loop_;
  std::vector<Range> safe_code_;
  std::vector<Range> retrying_code_;
  std::vector<probes::PythonThread> last_look_;
  std::map<uint32_t, uint64_t> first_switches_;  // by tid
  size_t turn_ = 0;
  bool does_gil_move_ = false;
  bool has_seen_life_ = false;
};

}  // namespace tracerd::attach
