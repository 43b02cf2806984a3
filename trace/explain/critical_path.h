// The chain of work that decided when a step ended, across threads, streams and waits. Making
// anything else faster would not have shortened the step.
#pragma once

#include <optional>
#include <vector>

#include "trace/job/job.h"

namespace tracerd::explain {

struct CriticalPath {
  const job::RankProfile* profile = nullptr;
  const job::Step* step = nullptr;
  // The path ends with the step's last kernel, and begins where that work no longer waited for an
  // earlier step's.
  job::Interval extent;
  job::TimeByCause causes;
  std::vector<job::Account> accounts;  // the largest first
  // In order. `track` is a stream's, or none for the host.
  struct Leg : job::Interval {
    std::optional<uint32_t> track;
  };
  std::vector<Leg> legs;
};

// Nothing if the step has too much GPU work to hold in memory.
std::optional<CriticalPath> FindCriticalPath(const job::RankProfile& profile,
                                             const job::Step& step);

}  // namespace tracerd::explain
