// What a DataLoader and its workers did while the training loop waited for them.
#pragma once

#include <optional>
#include <vector>

#include "trace/job/job.h"

namespace tracerd::explain {

struct LoaderWork {
  size_t workers = 0;
  std::optional<size_t> worker;  // if it was mostly one
  int64_t worker_pid = 0;
  job::Place place;
  job::Place below;  // an installed package's line, if that one spent much of its time there
  int64_t time_there = 0;
  int64_t time_seen = 0;
  double queued_share = 0;  // of the workers' busy time, that they waited for a core
  size_t restarts = 0;      // waits in which new workers began
};

// `waits` are the waits for a batch within `steps`.
LoaderWork WatchLoader(const job::RankProfile& profile, const std::vector<job::Interval>& steps,
                       std::vector<job::Interval> waits);

}  // namespace tracerd::explain
