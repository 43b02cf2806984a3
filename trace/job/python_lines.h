// Says which lines of the user's Python were running, from samples or from Python calls.
#pragma once

#include <string>
#include <vector>

#include "trace/job/job.h"

namespace tracerd::job {

struct LineTime {
  Place place;
  int64_t time = 0;
  // Of samples: how long the line was in each installed package's line.
  std::map<model::FrameId, int64_t> below{};
};

struct LineQuery {
  uint32_t process = 0;
  std::string tid;                  // empty for every thread
  std::vector<Interval> intervals;  // in order, and apart
  // Only inside a DataLoader's fetch. A forked worker that is idle shows the line that forked it.
  bool only_fetching = false;
};

// The largest first. Empty if the trace has neither source.
std::vector<LineTime> FindRunningLines(Reader& reader, const LineQuery& query);

// From Python calls alone: the user's innermost function that was running for half of that time or
// more, in calls that are no more than `most_calls`. Its line is its first.
std::optional<LineTime> FindCoveringCall(Reader& reader, const LineQuery& query, size_t most_calls);

}  // namespace tracerd::job
