#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "trace/store/trace.h"

namespace tracerd::analysis {

// Visits each event of a thread's track once, in order of start, with its final end and arguments.
// It stops when `visit` returns false, and says whether it reached the end.
bool ForEachThreadEvent(
    store::Trace& trace, uint32_t track,
    const std::function<bool(const model::Event&, std::string_view args)>& visit);

// The same, for a caller that visits many tracks and so has listed the blocks of each.
bool ForEachThreadEvent(
    store::Trace& trace, std::span<const size_t> blocks,
    const std::function<bool(const model::Event&, std::string_view args)>& visit);

}  // namespace tracerd::analysis
