#pragma once

#include <span>

#include "trace/export/export.h"

namespace tracerd::exporter::chakra {

// Writes one process's execution graph as the JSON of torch's ExecutionTraceObserver.
absl::Status Export(std::span<store::Trace> traces, const ByteSink& sink,
                    const ExportOptions& options);

}  // namespace tracerd::exporter::chakra
