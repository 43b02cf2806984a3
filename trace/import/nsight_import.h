// Reads the SQLite export of Nsight Systems: CUDA calls, the GPU's work, waits and NVTX.
#pragma once

#include <filesystem>
#include <string>

#include "trace/store/trace_writer.h"

namespace tracerd::importer {

// Unimplemented if it is another database. `name` is for messages.
absl::Status ImportNsight(const std::filesystem::path& database, store::TraceWriter& writer,
                          const std::string& name);

}  // namespace tracerd::importer
