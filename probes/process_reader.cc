#include "probes/process_reader.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <set>

#include "base/statistics.h"
#include "base/text.h"
#include "probes/proc_files.h"
#include "probes/thread_state.h"
#include "proto/clock.h"
#include "trace/model/code_roles.h"

namespace tracerd::probes {
namespace {

constexpr size_t kMaxSharedFrames = 16384;
// Asking the kernel costs more than reading a Python stack. So of a thread that has been blocked in
// one place for this many samples, it is asked only that often.
constexpr uint32_t kRestingPeriod = 8;
// A thread that wants the GIL wakes every 5 ms to ask for it. One that waits for a lock sleeps on.
constexpr int64_t kLongestGilTurn = 25'000'000;
constexpr int kPageFaultsField = 10;
constexpr int64_t kFewestPageFaults = 16;

bool IsInThreading(const PythonThread& thread) {
  if (thread.frames.empty()) return false;
  const SampledFunction& innermost = *thread.frames.back().function;
  return innermost.is_library &&
         model::RoleOfCode(innermost.file, innermost.name) == model::CodeRole::kWorkWait;
}

}  // namespace

void ProcessReader::ListThreads() {
  our_tids_ = proc::ListThreads(target_.pid);
  std::erase_if(known_, [&](const auto& thread) { return !our_tids_.contains(thread.first); });
}

Sampling ProcessReader::Read(bool with_native) {
  with_native = with_native && native_trouble_.empty() && target_.memory;
  if (with_native && !native_) native_.emplace(target_);
  if (!with_native) native_.reset();
  std::vector<PythonThread> threads =
      python_ ? python_->ReadThreads() : std::vector<PythonThread>();
  const auto is_new = [&](const PythonThread& thread) { return !our_tids_.contains(thread.tid); };
  if (with_native || std::ranges::any_of(threads, is_new)) ListThreads();

  is_gil_held_ = std::ranges::any_of(threads, &PythonThread::holds_gil);
  Sampling sampling;
  // A thread that is starting another lends it its id for a moment. The list has the newest first.
  std::set<uint32_t> seen;
  for (auto thread = threads.rbegin(); thread != threads.rend(); ++thread) {
    if (seen.insert(thread->tid).second) ReadThread(std::move(*thread), with_native, sampling);
  }
  for (const auto& [tid, ours] : our_tids_) {
    if (with_native && !seen.contains(tid)) ReadThread({tid, false, false, {}}, true, sampling);
  }
  return sampling;
}

void ProcessReader::ReadThread(PythonThread thread, bool with_native, Sampling& sampling) {
  // /proc may hide other users' processes altogether.
  const auto ours = our_tids_.find(thread.tid);
  const bool is_listed = ours != our_tids_.end();
  if (!is_listed && !our_tids_.empty()) return;
  if (thread.is_torn) return sampling.torn.push_back(thread.tid);
  KnownThread& known = known_[thread.tid];
  const bool is_at_rest = known.last.stack && !known.last.is_running &&
                          thread.holds_gil == known.last.holds_gil &&
                          thread.frames == known.python_frames;
  known.samples_at_rest = is_at_rest ? known.samples_at_rest + 1 : 0;
  if (known.samples_at_rest > kRestingPeriod && known.samples_at_rest % kRestingPeriod != 0) {
    if (!known.last.stack->empty()) sampling.threads.push_back(known.last);
    return;
  }
  known.python_frames = thread.frames;
  ThreadSample sample =
      is_listed ? ReadState(thread, ours->second, known)
                : ThreadSample{thread.tid, "", nullptr, thread.holds_gil, thread.holds_gil};
  if (with_native && is_listed && native_) {
    const auto frames = native_->ReadStack(ours->second, !thread.frames.empty());
    if (absl::IsPermissionDenied(frames.status())) native_trouble_ = MessageOf(frames.status());
    if (absl::IsAborted(frames.status())) return sampling.torn.push_back(thread.tid);
    if (frames.ok()) thread.frames.insert(thread.frames.end(), frames->begin(), frames->end());
  }
  sample.stack = Share(std::move(thread.frames));
  // What is repeated while it rests must not count its times again.
  known.last = {sample.tid,        sample.name,      sample.stack,
                sample.is_running, sample.holds_gil, sample.wait};
  if (!sample.stack->empty()) sampling.threads.push_back(std::move(sample));
}

ThreadSample ProcessReader::ReadState(const PythonThread& thread, uint32_t tid,
                                      KnownThread& known) const {
  const auto read_stat = [&] { return proc::Stat(known.stat.Read(target_.pid, tid, "stat")); };
  const proc::Stat stat = read_stat();
  const int64_t now = abi::ReadClockNs(CLOCK_MONOTONIC);
  ThreadSample sample{thread.tid, ToValidUtf8(stat.name()), nullptr, stat.state() == 'R',
                      thread.holds_gil};
  if (!sample.is_running)
    sample.wait = proc::WaitIn(stat.state(), known.wchan.Read(target_.pid, tid, "wchan"));
  const proc::SchedulerCounts before = std::exchange(
      known.counts,
      proc::ParseSchedulerCounts(known.schedstat.Read(target_.pid, tid, "schedstat")));
  const int64_t faults = stat.field(kPageFaultsField);
  const int64_t new_faults = faults - std::exchange(known.page_faults, faults);
  const int64_t elapsed = now - std::exchange(known.time, now);
  if (elapsed == now) return sample;

  sample.run_time = known.counts.run_time - before.run_time;
  sample.core_wait = known.counts.core_wait - before.core_wait;
  const bool may_want_gil = sample.wait == model::Wait::kLock && is_gil_held_ && !thread.holds_gil;
  if (may_want_gil && (known.counts.turns - before.turns) * kLongestGilTurn >= elapsed &&
      !IsInThreading(thread)) {
    sample.wait = model::Wait::kGil;
  }
  // The faults since the last sample are any line's. Those of these few microseconds are this
  // one's.
  if (sample.is_running && new_faults >= kFewestPageFaults) {
    const int64_t more = read_stat().field(kPageFaultsField) - faults;
    sample.page_faults_per_ns =
        Ratio(std::max<int64_t>(more, 0), abi::ReadClockNs(CLOCK_MONOTONIC) - now);
  }
  return sample;
}

SampledStack ProcessReader::Share(std::vector<SampledFrame> frames) {
  uint64_t hash = 0;
  for (const SampledFrame& frame : frames) {
    hash = absl::Hash<std::tuple<uint64_t, const void*, uint32_t>>()(
        {hash, frame.function.get(), frame.line});
  }
  if (shared_frames_ > kMaxSharedFrames) {
    stacks_.clear();
    shared_frames_ = 0;
  }
  SampledStack& shared = stacks_[hash];
  if (!shared || *shared != frames) {
    shared_frames_ += frames.size();
    frames.shrink_to_fit();
    shared = std::make_shared<std::vector<SampledFrame>>(std::move(frames));
  }
  return shared;
}

absl::StatusOr<SampleTarget> OpenSampleTarget(int32_t pid, bool needs_python) {
  const int fd = open(fmt::format("/proc/{}/mem", pid).c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0 && errno != EACCES && errno != EPERM) {
    return absl::NotFoundError(fmt::format("there is no process {}; it may have exited.", pid));
  }
  if (fd < 0) return ExplainDenial(pid);
  SampleTarget target{pid, std::make_shared<UniqueFd>(fd)};
  NativeReader symbols(target);
  const std::optional<NativeReader::Symbol> runtime = symbols.FindPythonSymbol("_PyRuntime");
  if (runtime) {
    RemoteMemory memory(fd);
    // Py_Version is new in 3.11.
    const std::optional<NativeReader::Symbol> version = symbols.FindPythonSymbol("Py_Version");
    target.python_minor = version ? memory.Read(version->address) >> 16 & 0xff
                          : symbols.FindPythonSymbol("PyGC_Disable") ? 10
                                                                     : 0;
    const bool has_gil = target.python_minor < 13 ||
                         memory.Read(runtime->address + abi::kRuntimeIsFreeThreaded) == 0;
    if (has_gil && abi::FindPythonOffsets(target.python_minor) != nullptr)
      target.python_runtime = runtime->address;
  }
  if (target.python_runtime != 0 || !needs_python) return target;
  return absl::FailedPreconditionError(
      fmt::format("process {} does not run CPython 3.10 to 3.15 with the GIL. --native shows its "
                  "native stacks.",
                  pid));
}

}  // namespace tracerd::probes
