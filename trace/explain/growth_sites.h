// Says where a process's resident memory grows, without a record of its allocations.
#pragma once

#include <optional>
#include <vector>

#include "trace/explain/finding.h"
#include "trace/job/job.h"

namespace tracerd::explain {

// Forward ops that build an autograd graph in every step, for which no backward pass runs.
struct UnusedGraph {
  job::Place place;        // of its last op
  uint64_t nodes = 0;      // in a step
  bool is_summed = false;  // its last op is an addition, as to a running total
};
std::optional<UnusedGraph> FindUnusedGraph(const job::RankProfile& profile);
// Adds it to a finding about growth.
void DescribeKeptGraph(const UnusedGraph& graph, Finding& finding);

// A line at which samples saw the process touch new pages.
struct TouchingLine {
  job::Place place;
  int64_t bytes = 0;  // estimated; temporaries count each time
  int64_t time = 0;   // that it ran
  bool is_model_work = false;
};
// The most bytes first. It also has the lines that touched none.
std::vector<TouchingLine> FindTouchingLines(const job::RankProfile& profile, uint32_t process,
                                            job::Interval window);

}  // namespace tracerd::explain
