#include "probes/thread_state.h"

#include <elf.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <mutex>
#include <set>

#include "probes/proc_files.h"

namespace tracerd::probes {
namespace {

// Frames beyond this change seldom, and are read from the running process.
constexpr size_t kCopiedBytes = 32768;

absl::StatusOr<ThreadState> StopAndCopy(const SampleTarget& target, uint32_t tid) {
#ifdef __x86_64__
  const auto thread = static_cast<pid_t>(tid);
  if (ptrace(PTRACE_SEIZE, thread, nullptr, nullptr) != 0) {
    const bool is_denied = errno == EPERM;
    // One that is exiting is refused in the same way.
    const char state = proc::Stat(proc::ReadFile(tid, "stat")).state();
    return is_denied && state != 0 && state != 'Z' && state != 'X' ? ExplainDenial(target.pid)
                                                                   : absl::AbortedError("");
  }
  ptrace(PTRACE_INTERRUPT, thread, nullptr, nullptr);
  int status = 0;
  while (waitpid(thread, &status, __WALL) < 0 && errno == EINTR) {
  }
  user_regs_struct r{};
  iovec into{&r, sizeof(r)};
  const bool is_stopped = ptrace(PTRACE_GETREGSET, thread, NT_PRSTATUS, &into) == 0;
  std::string stack = is_stopped ? ReadAt(target.memory->get(), r.rsp, kCopiedBytes) : "";
  // If a signal of the job's own stopped it first, that must still be delivered.
  const uintptr_t signal = WIFSTOPPED(status) && status >> 16 == 0 ? WSTOPSIG(status) : 0;
  // Detaching fails if the thread was killed, and its parent hears nothing until we have waited.
  if (ptrace(PTRACE_DETACH, thread, nullptr, signal) != 0 && WIFSTOPPED(status))
    waitpid(thread, &status, __WALL);
  if (!is_stopped) return absl::AbortedError("");
  return ThreadState{{r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10,
                      r.r11, r.r12, r.r13, r.r14, r.r15, r.rip},
                     std::move(stack)};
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

absl::Status ExplainDenial(int32_t pid) {
  // One that is exiting is refused in the same way. It has no memory by then.
  const std::string status = proc::ReadFile(pid, "status");
  if (status.find("\nVmSize:") == std::string::npos)
    return absl::AbortedError(fmt::format("process {} has exited.", pid));
  struct stat owner {};
  const bool is_theirs =
      stat(fmt::format("/proc/{}", pid).c_str(), &owner) == 0 && owner.st_uid != geteuid();
  const UniqueFd yama(open("/proc/sys/kernel/yama/ptrace_scope", O_RDONLY | O_CLOEXEC));
  const std::string scope = ReadAt(yama.get(), 0, 1);
  std::string cause = "it is not dumpable, or this container lacks CAP_SYS_PTRACE";
  if (!scope.empty() && scope != "0") cause = "kernel.yama.ptrace_scope is " + scope;
  if (is_theirs) cause = fmt::format("it belongs to uid {}", owner.st_uid);
  if (status.find("\nTracerPid:\t0\n") == std::string::npos) {
    cause = "a debugger is attached to it";
  }
  return absl::PermissionDeniedError(fmt::format(
      "uid {} may not look into process {}: {}. Use sudo or CAP_SYS_PTRACE. Python stacks need "
      "neither if the job has TRACERD=1 in its environment and a daemon runs.",
      geteuid(), pid, cause));
}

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
