// Decodes a trace's next blocks on another thread, while one thread works through it.
#pragma once

#include <functional>
#include <optional>

#include "base/for_each.h"
#include "trace/store/trace.h"

namespace tracerd::store {

// Calls `work`, which may read the trace but must not change it, nor ask for its status.
void WithReadAhead(Trace& trace, const ForEach& for_each, const std::function<void()>& work);

// For Trace::ReadEvents. Nothing, unless this thread runs such work and the block was foreseen.
std::optional<model::EventBlock> FindReadAhead(const Trace& trace, size_t block);

}  // namespace tracerd::store
