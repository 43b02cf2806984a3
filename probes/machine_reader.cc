#include "probes/machine_reader.h"

#include <unistd.h>

#include <sstream>
#include <utility>

#include "probes/proc_files.h"

namespace tracerd::probes {
namespace {

constexpr int64_t kSecond = 1'000'000'000;
// A process is contended if it waits for this part of the time, and a thread is active if it is
// runnable for as much.
constexpr int64_t kNotablePart = 20;
constexpr int64_t kContentionLasts = 3 * kSecond;
constexpr size_t kMostThreads = 512;
constexpr size_t kLongestTable = size_t{1} << 20;

// From lines such as "cpu3 user nice system idle iowait irq softirq", in ticks.
int64_t ReadBusyTime(const cpu_set_t& cores) {
  std::istringstream lines(proc::ReadPath("/proc/stat", kLongestTable));
  int64_t ticks = 0;
  for (std::string line; std::getline(lines, line) && line.starts_with("cpu");) {
    if (line.starts_with("cpu ")) continue;
    std::istringstream fields(line.substr(3));
    int core = 0;
    std::array<int64_t, 7> times{};
    fields >> core;
    for (int64_t& time : times) fields >> time;
    if (CPU_ISSET(core, &cores)) ticks += times[0] + times[1] + times[2] + times[5] + times[6];
  }
  return ticks * (kSecond / sysconf(_SC_CLK_TCK));
}

}  // namespace

MachineState MachineReader::Read(int64_t now, int64_t core_wait) {
  const int64_t elapsed = now - std::exchange(last_time_, now);
  MachineState state;
  cpu_set_t cores{};
  if (sched_getaffinity(pid_, sizeof(cores), &cores) == 0) state.usable_cores = CPU_COUNT(&cores);
  ReadLimits(state);
  if (core_wait > elapsed / kNotablePart) contended_until_ = now + kContentionLasts;
  if (now < contended_until_ && state.usable_cores != 0) {
    ReadContention(cores, elapsed, state);
  } else {
    busy_time_.reset();
  }
  return state;
}

// A process can be moved to another group at any time.
void MachineReader::ReadLimits(MachineState& state) {
  std::string memberships = proc::ReadFile(pid_, "cgroup");
  if (!cgroups_ || memberships != memberships_) {
    memberships_ = std::move(memberships);
    cgroups_.emplace(proc::ReadPath("/proc/self/mountinfo", kLongestTable), memberships_);
    quota_.reset();
  }
  state.memory_limit = cgroups_->ReadMemoryLimit();
  const std::optional<CpuQuota> before = std::exchange(quota_, cgroups_->ReadCpuQuota());
  if (!quota_) return;
  state.quota_cores = quota_->cores;
  if (!before || quota_->periods <= before->periods ||
      quota_->throttled_periods < before->throttled_periods) {
    return;
  }
  state.throttled_share =
      static_cast<double>(quota_->throttled_periods - before->throttled_periods) /
      static_cast<double>(quota_->periods - before->periods);
}

void MachineReader::ReadContention(const cpu_set_t& cores, int64_t elapsed, MachineState& state) {
  std::map<uint32_t, int64_t> runnable_times;
  uint32_t active = 0;
  for (const auto& [theirs, tid] : proc::ListThreads(pid_)) {
    if (runnable_times.size() == kMostThreads) break;
    const proc::SchedulerCounts counts = proc::ParseSchedulerCounts(
        proc::ReadFile(pid_, "task/" + std::to_string(tid) + "/schedstat"));
    const int64_t time = runnable_times[tid] = counts.run_time + counts.core_wait;
    if (time - runnable_times_[tid] > elapsed / kNotablePart) ++active;
  }
  runnable_times_ = std::move(runnable_times);
  const int64_t busy = ReadBusyTime(cores);
  const std::optional<int64_t> before = std::exchange(busy_time_, busy);
  if (!before || busy < *before) return;
  state.active_threads = active;
  state.busy_cores = std::min<double>(
      static_cast<double>(busy - *before) / static_cast<double>(elapsed), state.usable_cores);
}

}  // namespace tracerd::probes
