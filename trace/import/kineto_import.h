#pragma once

#include <string>

#include "base/decompressor.h"
#include "base/progress.h"
#include "trace/store/trace_writer.h"

namespace tracerd::importer::kineto {

struct ImportOptions {
  std::string name;  // for messages
  Progress progress;
};

// Reads torch.profiler's JSON, or any Chrome trace. A file that was cut short gives what it holds,
// with a warning. Unimplemented if it is JSON of another kind.
absl::Status Import(Decompressor& input, store::TraceWriter& writer, const ImportOptions& options);

}  // namespace tracerd::importer::kineto
