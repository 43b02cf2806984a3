#pragma once

#include <span>

#include "trace/export/export.h"

namespace tracerd::exporter::perfetto {

// Writes the traces as Perfetto's protobuf: track events with interned text, arrows and counters.
absl::Status Export(std::span<store::Trace> traces, const ByteSink& sink,
                    const ExportOptions& options);

}  // namespace tracerd::exporter::perfetto
