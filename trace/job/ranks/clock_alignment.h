// Puts the traces of several hosts on one clock, by the collectives that they share: no rank can
// finish an all-reduce before every rank has begun it.
#pragma once

#include <span>
#include <string>

#include "base/for_each.h"
#include "trace/store/trace.h"

namespace tracerd::job {

// `clocks` has a name for each trace, the same for those that were recorded on one clock. Nothing
// moves if the clocks already agree with the collectives. Returns a warning, or nothing.
std::string AlignByCollectives(std::span<store::Trace> traces, std::span<const std::string> clocks,
                               const ForEach& for_each = OneByOne);

}  // namespace tracerd::job
