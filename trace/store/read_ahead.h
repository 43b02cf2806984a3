// Decodes a trace's next blocks on another thread, while one thread works through it.
#pragma once

#include <functional>
#include <memory>

#include "base/for_each.h"
#include "trace/store/trace.h"

namespace tracerd::store {

// Calls `work`, which may read the trace but must not change it, nor ask for its status.
void WithReadAhead(Trace& trace, const ForEach& for_each, const std::function<void()>& work);

using SharedBlock = std::shared_ptr<const model::EventBlock>;

// As Trace::ReadEvents. Within such work, it has the track's next blocks decoded, and keeps the
// last few, as the correlator often asks for the one that was just read.
SharedBlock ReadShared(Trace& trace, size_t block);

}  // namespace tracerd::store
