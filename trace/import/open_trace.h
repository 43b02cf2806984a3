// Opens whatever a user names as a trace.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/for_each.h"
#include "base/progress.h"
#include "trace/store/trace.h"

namespace tracerd::importer {

// A `.trd` file, trace JSON, an export of Nsight Systems or a dump of collectives, compressed or
// not, told apart by content. All but a plain `.trd` file are converted to a scratch one first.
absl::StatusOr<store::Trace> OpenTrace(const std::filesystem::path& path,
                                       const Progress& progress = {});

// The same for each path. A directory stands for the traces directly inside it, and those that
// `tracectl run` has not finished writing there. Among several files, one that states no rank has
// that of its name, such as rank-3.json.
absl::StatusOr<std::vector<store::Trace>> OpenTraces(const std::vector<std::string>& paths,
                                                     const Progress& progress,
                                                     const ForEach& for_each);

// The files that those paths stand for.
absl::StatusOr<std::vector<std::filesystem::path>> ListTraceFiles(
    const std::vector<std::string>& paths);

// Raises the limit on descriptors: each trace holds one, and a job can have thousands of ranks.
void AllowManyFiles();

// A file that tracerd.save_debug_info() wrote, or one like it.
absl::StatusOr<model::DebugInfo> ReadDebugInfo(const std::filesystem::path& path);

}  // namespace tracerd::importer
