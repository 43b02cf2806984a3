#pragma once

#include "trace/export/export.h"

namespace tracerd::exporter {

// Requests and their spans, as OpenTelemetry's ExportTraceServiceRequest in binary protobuf.
absl::Status ExportOtlp(std::span<store::Trace> traces, const ByteSink& sink,
                        const ExportOptions& options);

}  // namespace tracerd::exporter
