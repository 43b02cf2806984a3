#include "client/attach/safe_point.h"

#include <fmt/format.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include <sstream>

#include "client/attach/thread_starter.h"
#include "probes/proc_files.h"
#include "trace/model/code_roles.h"

namespace tracerd::attach {
namespace {

namespace proc = probes::proc;

constexpr std::string_view kAllocators = "*malloc*|*san.so*";

// An idle server or worker waits in one of these.
bool AwaitsInput(int64_t call) {
  constexpr auto kCalls = std::to_array<int64_t>({
#ifdef __x86_64__
      SYS_poll, SYS_select, SYS_epoll_wait,
#endif
      SYS_ppoll, SYS_pselect6, SYS_epoll_pwait, SYS_accept, SYS_accept4});
  return std::ranges::count(kCalls, call) != 0;
}

std::string TaskFile(const Target& target, uint32_t tid, const char* name) {
  return proc::ReadFile(target.pid, fmt::format("task/{}/{}", tid, name));
}

// A handler may have interrupted malloc, and its signal is blocked while it runs.
bool MayBeInHandler(const std::string& status) {
  return (proc::MaskAfter(status, "\nSigBlk:") & proc::MaskAfter(status, "\nSigCgt:")) != 0;
}

}  // namespace

SafePointFinder::SafePointFinder(const Target& target, probes::NativeReader& symbols,
                                 bool takes_any_running)
    : target_(target),
      python_(probes::PythonReader::For(target.sampled)),
      takes_any_running_(takes_any_running) {
  const auto loop = symbols.FindPythonSymbol("_PyEval_EvalFrameDefault");
  if (loop) evaluation_loop_ = {loop->address, loop->address + loop->size};
  const bool holds_allocator = symbols.FindPythonSymbol("malloc").has_value();
  has_other_allocator_ = holds_allocator || target.Maps(kAllocators) != nullptr;
  for (const Mapping& mapping : target.mappings) {
    const bool is_interpreter = loop && mapping.file == loop->file && !holds_allocator;
    const bool is_extension = model::IsInstalledFile(mapping.file) ||
                              model::Matches(mapping.file, "*.cpython-3*|*/libtorch*|*/libmkl*");
    if (mapping.is_code &&
        (is_interpreter || model::Matches(mapping.file, "*/lib-dynload/*|*/uvloop/*")) &&
        !model::Matches(mapping.file, "*/_ctypes.*")) {
      retrying_code_.push_back(mapping);
    }
    if (mapping.is_code && !model::Matches(mapping.file, kAllocators) &&
        (is_interpreter || is_extension)) {
      safe_code_.push_back(mapping);
    }
  }
}

bool SafePointFinder::IsSafeCall(int64_t number, uint64_t second_argument) const {
  if (AwaitsInput(number)) return true;
  switch (number) {
    case SYS_futex:  // glibc waits for a semaphore or a condition so, and for a mutex otherwise
      return (second_argument & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET;
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
    case SYS_restart_syscall:
      return !has_other_allocator_;  // some sleep in their spin locks
    case SYS_read:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_wait4:
      return true;
    default:
      return false;
  }
}

// A blocked thread is not disturbed unless it will do.
bool SafePointFinder::IsWorthStopping(uint32_t tid) {
  const std::string status = TaskFile(target_, tid, "status");
  const uint64_t switches = proc::NumberAfter(status, "\nvoluntary_ctxt_switches:").value_or(0);
  const bool has_run = first_switches_.try_emplace(tid, switches).first->second != switches;
  if (status.find("\nState:\tR") != std::string::npos) return true;
  if (status.find("\nState:\tS") == std::string::npos || !does_gil_move_) return false;
  std::istringstream fields(TaskFile(target_, tid, "syscall"));
  int64_t call = -1;
  uint64_t argument = 0;
  fields >> call >> std::hex >> argument >> argument;
  // Python 3.10 sleeps in a select of no descriptors.
  const bool awaits_input = AwaitsInput(call) && argument != 0;
  const bool is_accepting = call == SYS_accept || call == SYS_accept4;
  return (has_run || awaits_input || is_accepting) && IsSafeCall(call, argument);
}

// The nearest address of code outside libc on its stack is taken for the caller's.
bool SafePointFinder::RetriesCall(uint64_t stack_pointer) const {
  constexpr uint64_t kMostBytes = 1024;
  probes::RemoteMemory memory(target_.sampled.memory->get());
  for (uint64_t at = stack_pointer; at < stack_pointer + kMostBytes; at += sizeof(uint64_t)) {
    const auto holds = [word = memory.Read(at)](const Range& code) { return code.Holds(word); };
    const auto code = std::ranges::find_if(target_.mappings, holds);
    if (code != target_.mappings.end() && code->is_code &&
        !model::Matches(code->file, probes::kLibcFiles))
      return std::ranges::any_of(retrying_code_, holds);
  }
  return false;
}

bool SafePointFinder::IsSafe(uint32_t tid, SafePoint& point) {
  const Place place = PlaceOf(point.registers);
  point.is_waiting = place.interrupted_call.has_value();
  point.retries_call = point.is_waiting && RetriesCall(place.stack_pointer);
  if (evaluation_loop_.Holds(place.address)) return true;
  if (!does_gil_move_) return false;
  if (takes_any_running_ && !point.is_waiting) return true;
  const auto holds_place = [&](const Range& code) { return code.Holds(place.address); };
  const bool is_safe = place.interrupted_call
                           ? IsSafeCall(*place.interrupted_call, place.second_argument)
                           : std::ranges::any_of(safe_code_, holds_place);
  return is_safe && !MayBeInHandler(TaskFile(target_, tid, "status"));
}

absl::StatusOr<std::optional<SafePoint>> SafePointFinder::Try() {
  std::vector<probes::PythonThread> threads =
      python_ ? python_->ReadThreads() : std::vector<probes::PythonThread>();
  const auto is_same = [](const probes::PythonThread& a, const probes::PythonThread& b) {
    return a.holds_gil == b.holds_gil && a.frames == b.frames;
  };
  does_gil_move_ |= std::ranges::none_of(threads, &probes::PythonThread::holds_gil) ||
                    (!last_look_.empty() && !std::ranges::equal(threads, last_look_, is_same));
  last_look_ = std::move(threads);
  const std::map<uint32_t, uint32_t> our_tids = proc::ListThreads(target_.pid);
  for (size_t tried = 0; tried < last_look_.size(); ++tried) {
    const probes::PythonThread& each = last_look_[turn_++ % last_look_.size()];
    // While Python starts, it imports with no frame of a program's below.
    const bool runs_program = !each.frames.empty() &&
                              !each.frames.front().function->file.starts_with("<frozen importlib");
    const auto tid = our_tids.find(each.tid);
    if (!runs_program || tid == our_tids.end() || !IsWorthStopping(tid->second)) continue;
    has_seen_life_ |= does_gil_move_;
    absl::StatusOr<probes::StoppedThread> thread =
        probes::StoppedThread::Stop(target_.pid, tid->second);
    if (absl::IsAborted(thread.status())) break;
    RETURN_IF_ERROR(thread.status());
    const std::optional<user_regs_struct> registers = thread->ReadRegisters();
    if (!registers || !thread->is_ours()) break;
    SafePoint point{*std::move(thread), *registers, each.tid, each.state};
    if (IsSafe(tid->second, point)) return std::optional(std::move(point));
    break;
  }
  return std::nullopt;
}

void SafePointFinder::WakeMainThread() const {
  const absl::StatusOr<probes::StoppedThread> thread =
      probes::StoppedThread::Stop(target_.pid, target_.pid);
  if (!thread.ok() || !thread->is_ours() || !target_.sampled.HasItsMemory()) return;
  const std::optional<user_regs_struct> registers = thread->ReadRegisters();
  if (!registers) return;
  const Place place = PlaceOf(*registers);
  if (place.interrupted_call && RetriesCall(place.stack_pointer))
    thread->WriteRegisters(WithInterruptedCall(*registers));
}

bool SafePointFinder::AwaitsWork() const {
  return std::ranges::all_of(last_look_, [](const probes::PythonThread& each) {
    return each.frames.empty() ||
           model::Matches(each.frames.back().function->file, "*/multiprocessing/*");
  });
}

std::string SafePointFinder::WhyNone() const {
  if (proc::Stat(proc::ReadFile(target_.pid, "stat")).state() == 'T') return "it is stopped";
  if (!does_gil_move_) return "one call holds its GIL, and may be hung";
  return has_seen_life_ ? "it stayed in native code, and may be hung"
                        : "all its Python threads are blocked, so it is idle or hung";
}

}  // namespace tracerd::attach
