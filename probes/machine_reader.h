// Reads what the machine allows a process, and who else wants its cores.
#pragma once

#include <sched.h>

#include <map>
#include <optional>
#include <string>

#include "probes/cgroup.h"

namespace tracerd::probes {

// The rates are since the reading before.
struct MachineState {
  uint32_t usable_cores = 0;
  std::optional<double> quota_cores;
  std::optional<double> throttled_share;  // of the quota's periods
  std::optional<uint64_t> memory_limit;
  // These cost more to read, so they are known only while the process has to wait for cores.
  std::optional<double> busy_cores;  // of the usable ones, with anybody's work
  std::optional<uint32_t> active_threads;
};

class MachineReader {
 public:
  explicit MachineReader(int32_t pid) : pid_(pid) {}

  // `core_wait` is how long its sampled threads have waited for a core since the reading before.
  MachineState Read(int64_t now, int64_t core_wait);

 private:
  void ReadLimits(MachineState& state);
  void ReadContention(const cpu_set_t& cores, int64_t elapsed, MachineState& state);

  int32_t pid_;
  int64_t last_time_ = 0;
  int64_t contended_until_ = 0;
  std::string memberships_;
  std::optional<Cgroups> cgroups_;
  std::optional<CpuQuota> quota_;
  std::optional<int64_t> busy_time_;
  std::map<uint32_t, int64_t> runnable_times_;  // by tid
};

}  // namespace tracerd::probes
