// Writes a StackProfile in the formats of flame graph tools.
#pragma once

#include <span>

#include "trace/export/export.h"

namespace tracerd::exporter {

// pprof's protobuf, with every weight, before compression.
absl::Status ExportPprof(std::span<store::Trace> traces, const ByteSink& sink,
                         const ExportOptions& options);

// One line for each stack: its frames joined by ';', a space and one weight.
absl::Status ExportFolded(std::span<store::Trace> traces, const ByteSink& sink,
                          const ExportOptions& options);

}  // namespace tracerd::exporter
