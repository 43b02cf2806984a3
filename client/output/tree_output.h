#pragma once

#include <span>

#include "trace/analysis/tree.h"

namespace tracerd::output {

// To stdout, as it goes. `max_events` 0 prints all.
void PrintTree(std::span<store::Trace> traces, const analysis::TreeFilter& filter,
               uint64_t max_events, bool as_json);

}  // namespace tracerd::output
