// Opens whatever a user names as a trace.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "trace/base/progress.h"
#include "trace/store/trace.h"

namespace tracerd {

// A `.trd` file or torch.profiler's JSON, told apart by content. JSON is converted to a scratch
// `.trd` file first.
absl::StatusOr<Trace> OpenTrace(const std::filesystem::path& path, const Progress& progress = {});

// The same for each path. A directory stands for the traces directly inside it.
absl::StatusOr<std::vector<Trace>> OpenTraces(const std::vector<std::string>& paths,
                                              const Progress& progress = {});

// A file that tracerd.save_debug_info() wrote, or one like it.
absl::StatusOr<DebugInfo> ReadDebugInfo(const std::filesystem::path& path);

}  // namespace tracerd
