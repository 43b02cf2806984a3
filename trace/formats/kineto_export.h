#pragma once

#include <span>

#include "trace/base/progress.h"
#include "trace/store/trace.h"

namespace tracerd::kineto {

// Writes the traces as one torch.profiler JSON file, which Perfetto opens.
absl::Status Export(std::span<Trace> traces, const ByteSink& sink, const Progress& progress);

}  // namespace tracerd::kineto
