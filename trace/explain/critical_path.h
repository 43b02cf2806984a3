// The chain of work that decided when a step ended, across threads, streams and waits. Making
// anything else faster would not have shortened the step.
#pragma once

#include <optional>
#include <vector>

#include "trace/explain/job.h"

namespace tracerd {

struct CriticalPath {
  const Runner* runner = nullptr;
  const Step* step = nullptr;
  // It ends with the step's last kernel, and begins where that work no longer waited for an earlier
  // step's.
  Interval extent;
  TimeByCause causes;
  std::vector<Account> accounts;  // the largest first
  // In order. `track` is a stream's, or none for the host.
  struct Leg : Interval {
    std::optional<uint32_t> track;
  };
  std::vector<Leg> legs;
};

// Nothing if the step has too much GPU work to hold in memory.
std::optional<CriticalPath> FindCriticalPath(const Runner& runner, const Step& step);

}  // namespace tracerd
