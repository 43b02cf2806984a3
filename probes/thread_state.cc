#include "probes/thread_state.h"

#include <fmt/format.h>

#include <mutex>
#include <set>

#include "probes/proc_files.h"

namespace tracerd::probes {
namespace {

// Frames beyond this change seldom, and are read from the running process.
constexpr size_t kCopiedBytes = 32768;

absl::StatusOr<ThreadState> StopAndCopy(const SampleTarget& target, uint32_t tid) {
#ifdef __x86_64__
  ASSIGN_OR_RETURN(const StoppedThread thread, StoppedThread::Stop(target.pid, tid));
  const std::optional<user_regs_struct> registers = thread.ReadRegisters();
  if (!registers) return absl::AbortedError("");
  const user_regs_struct& r = *registers;
  return ThreadState{{r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10,
                      r.r11, r.r12, r.r13, r.r14, r.r15, r.rip},
                     ReadAt(target.memory->get(), r.rsp, kCopiedBytes)};
#else
  return absl::PermissionDeniedError(
      fmt::format("thread {} of process {}: native stacks need x86-64.", tid, target.pid));
#endif
}

// A thread has one tracer at a time. So where two of our own readers meet, as a sampler and the one
// that replaces it do, the second must not take the first for a debugger.
absl::StatusOr<ThreadState> StopAndCopyInTurn(const SampleTarget& target, uint32_t tid) {
  static std::mutex lock;
  static auto* stopped = new std::set<uint32_t>;  // never destroyed, as samplers are detached
  std::unique_lock held(lock);
  if (!stopped->insert(tid).second) return absl::AbortedError("");
  held.unlock();
  absl::StatusOr<ThreadState> state = StopAndCopy(target, tid);
  held.lock();
  stopped->erase(tid);
  return state;
}

}  // namespace

absl::StatusOr<ThreadState> ReadThreadState(const SampleTarget& target, uint32_t tid) {
  const std::string file = fmt::format("task/{}/syscall", tid);
  // "running", or a call's number and arguments, the stack pointer and the program counter.
  const std::string where = proc::ReadFile(target.pid, file);
  if (where.starts_with("running")) return StopAndCopyInTurn(target, tid);
  const size_t last = where.rfind(' ');
  if (last == std::string::npos) {
    const bool exists = !proc::ReadFile(target.pid, fmt::format("task/{}/stat", tid)).empty();
    return exists ? ExplainDenial(target.pid) : absl::AbortedError("");
  }
  const uint64_t top = std::strtoull(&where[where.rfind(' ', last - 1)], nullptr, 16);
  ThreadState state;
  state.registers[ThreadState::kStackPointer] = top;
  state.registers[ThreadState::kProgramCounter] = std::strtoull(&where[last], nullptr, 16);
  state.stack = ReadAt(target.memory->get(), top, kCopiedBytes);
  if (proc::ReadFile(target.pid, file) != where) return absl::AbortedError("");
  return state;
}

}  // namespace tracerd::probes
