// What the daemon tells of itself and its jobs at one moment, for the metrics.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace tracerd::runtime {

// Since the daemon started.
struct DaemonTotals {
  uint64_t captures = 0;
  uint64_t events = 0;
  uint64_t lost = 0;
  uint64_t expired = 0;
  std::map<std::string, uint64_t> snapshots = {
      {"death", 0}, {"fault", 0}, {"hang", 0}, {"request", 0}, {"slow", 0}};
};

// Of its slowest process, but for the count.
struct JobReading {
  uint64_t processes = 0;
  uint64_t steps = 0;
  double step_seconds = 0;
  double seconds_since_step = 0;
};

struct Readings {
  DaemonTotals totals;
  uint64_t refused_agents = 0;
  uint64_t processes = 0;
  uint64_t running_captures = 0;
  uint64_t stored_captures = 0;
  uint64_t stored_bytes = 0;
  uint64_t free_bytes = 0;
  // The jobs that have taken a step, by uid and id.
  std::map<std::pair<uint32_t, std::string>, JobReading> jobs;
};

}  // namespace tracerd::runtime
