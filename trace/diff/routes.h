// Compares two runs of a server by the percentiles of each route.
#pragma once

#include <optional>

#include "trace/diff/diff.h"

namespace tracerd::diff {

// Nothing unless both runs are of servers.
std::optional<Diff> CompareRoutes(std::span<store::Trace> before, std::span<store::Trace> after);

}  // namespace tracerd::diff
