#pragma once

#include "trace/store/trace.h"

namespace tracerd::correlate {

// Gives each span with a known debug handle or node marker, and the ops inside it on its thread,
// that origin's stack and module. `supplied` wins over the handles that the job registered.
void Resolve(store::Trace& trace, const model::DebugInfo& supplied);

}  // namespace tracerd::correlate
