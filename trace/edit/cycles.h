// torch.profiler writes a file for each cycle of its schedule. This makes them one process again.
#pragma once

#include <vector>

#include "trace/store/trace.h"

namespace tracerd::edit {

// Joins imported traces that have the same host, pids and ranks, follow one another in time, and
// whose step numbers go on rising. The result has its first cycle's name and place in the list, and
// its coverage has an interval for each cycle. Other traces are returned as they are.
absl::StatusOr<std::vector<store::Trace>> JoinCycles(std::vector<store::Trace> traces);

}  // namespace tracerd::edit
