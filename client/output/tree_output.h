#pragma once

#include <span>

#include "trace/analysis/tree.h"

namespace tracerd {

// To stdout, as it goes. `max_events` 0 prints all.
void PrintTree(std::span<Trace> traces, const TreeFilter& filter, uint64_t max_events,
               bool as_json);

}  // namespace tracerd
