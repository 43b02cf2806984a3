#pragma once

#include <string>

#include "trace/base/file.h"
#include "trace/base/progress.h"
#include "trace/store/trace_writer.h"

namespace tracerd::kineto {

// Reads torch.profiler's JSON, gzipped or not. A file that was cut short gives what it holds, with
// a warning. Unimplemented if it is JSON of another kind. `name` is for messages.
absl::Status Import(UniqueFd file, const std::string& name, TraceWriter& writer,
                    const Progress& progress);

}  // namespace tracerd::kineto
