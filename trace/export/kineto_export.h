#pragma once

#include <span>

#include "trace/export/export.h"

namespace tracerd::exporter::kineto {

// Writes the traces as one torch.profiler JSON file, which Perfetto opens.
absl::Status Export(std::span<store::Trace> traces, const ByteSink& sink,
                    const ExportOptions& options);

}  // namespace tracerd::exporter::kineto
