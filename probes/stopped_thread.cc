#include "probes/stopped_thread.h"

#include <elf.h>
#include <fmt/format.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "probes/proc_files.h"

namespace tracerd::probes {

absl::StatusOr<StoppedThread> StoppedThread::Stop(int32_t pid, uint32_t tid) {
  const auto thread = static_cast<pid_t>(tid);
  if (ptrace(PTRACE_SEIZE, thread, nullptr, nullptr) != 0) {
    const bool is_denied = errno == EPERM;
    // One that is exiting is refused in the same way.
    const char state = proc::Stat(proc::ReadFile(tid, "stat")).state();
    return is_denied && state != 0 && state != 'Z' && state != 'X' ? ExplainDenial(pid)
                                                                   : absl::AbortedError("");
  }
  ptrace(PTRACE_INTERRUPT, thread, nullptr, nullptr);
  // With WNOWAIT the kernel keeps a signal that stopped it, and delivers that if we die.
  siginfo_t info{};
  while (waitid(P_PID, thread, &info, WSTOPPED | WEXITED | WNOWAIT | __WALL) < 0 &&
         errno == EINTR) {
  }
  StoppedThread stopped(thread, info.si_status);
  if (info.si_code != CLD_TRAPPED) return absl::AbortedError("");
  return stopped;
}

StoppedThread::~StoppedThread() {
  if (tid_ == 0) return;
  const uintptr_t signal = cause_ < NSIG ? cause_ : 0;
  // Detaching fails if the thread was killed, and its parent hears nothing until we have waited.
  if (ptrace(PTRACE_DETACH, tid_, nullptr, signal) != 0) waitpid(tid_, nullptr, __WALL);
}

bool StoppedThread::is_ours() const { return cause_ == (PTRACE_EVENT_STOP << 8 | SIGTRAP); }

std::optional<user_regs_struct> StoppedThread::ReadRegisters() const {
  user_regs_struct registers{};
  iovec into{&registers, sizeof(registers)};
  if (ptrace(PTRACE_GETREGSET, tid_, NT_PRSTATUS, &into) != 0) return std::nullopt;
  return registers;
}

bool StoppedThread::WriteRegisters(user_regs_struct registers) const {
  iovec from{&registers, sizeof(registers)};
  return ptrace(PTRACE_SETREGSET, tid_, NT_PRSTATUS, &from) == 0;
}

absl::Status ExplainDenial(int32_t pid) {
  // One that is exiting is refused in the same way. It has no memory by then.
  const std::string status = proc::ReadFile(pid, "status");
  if (status.find("\nVmSize:") == std::string::npos)
    return absl::AbortedError(fmt::format("process {} has exited.", pid));
  const uint64_t debugger = proc::NumberAfter(status, "\nTracerPid:").value_or(0);
  struct stat owner {};
  const bool is_theirs =
      stat(fmt::format("/proc/{}", pid).c_str(), &owner) == 0 && owner.st_uid != geteuid();
  const std::string scope = proc::ReadPath("/proc/sys/kernel/yama/ptrace_scope").substr(0, 1);
  std::string cause = "it is not dumpable, or this container lacks CAP_SYS_PTRACE";
  if (!scope.empty() && scope != "0") cause = "kernel.yama.ptrace_scope is " + scope;
  if (is_theirs) cause = fmt::format("it belongs to uid {}", owner.st_uid);
  if (debugger != 0) cause = fmt::format("a debugger is attached to it, as process {}", debugger);
  const char* remedy =
      "Use sudo or CAP_SYS_PTRACE (for a container, --cap-add SYS_PTRACE). Under Yama, `sysctl "
      "kernel.yama.ptrace_scope=0` lets users trace their own.";
  // CAP_SYS_PTRACE does not pass the modes of the files in /proc.
  const char* for_files = is_theirs ? " Another user's also needs CAP_DAC_READ_SEARCH." : "";
  return absl::PermissionDeniedError(fmt::format(
      "uid {} may not look into process {}: {}. {} Python stacks need no such right if the job has "
      "TRACERD=1 in its environment and a daemon runs.",
      geteuid(), pid, cause, debugger != 0 ? "Detach it first." : std::string(remedy) + for_files));
}

}  // namespace tracerd::probes
