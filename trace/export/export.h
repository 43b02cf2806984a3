// The formats that traces can be written in.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/output_file.h"
#include "base/progress.h"
#include "trace/export/stack_profile.h"
#include "trace/store/trace.h"

namespace tracerd::exporter {

struct ExportOptions {
  // For a format that holds one process.
  std::optional<int64_t> pid;
  Progress progress;
  // What folded stacks add up, and pprof shows first.
  Weight weight = Weight::kCpu;
  // Set if the file is this rank's, in a directory for Holistic Trace Analysis.
  std::optional<int32_t> file_rank = std::nullopt;
  // If not null, it gains a sentence for each kind of thing that the file leaves out.
  std::set<std::string>* warnings = nullptr;
};

std::vector<std::string> ExportFormatNames();
// Such as ".json, .pftrace or .trd".
std::string ExportEndings();

// By the path's ending. Empty if that names no format.
std::string ExportFormatOf(const std::filesystem::path& path);

// Compresses if the path ends in ".gz" or ".zst", and commits the file.
absl::Status ExportTraces(std::span<store::Trace> traces, std::string_view format,
                          OutputFile& output, const ExportOptions& options = {});

// Whether ExportByRank could write a file of that name.
bool IsNamedForRank(const std::filesystem::path& path, std::string_view format);

// Writes rank-N.json.gz, or the like, for each rank, and returns the paths. Processes without a
// rank go with the lowest. If none has one, each trace counts as a rank.
absl::StatusOr<std::vector<std::filesystem::path>> ExportByRank(
    std::vector<store::Trace> traces, std::string_view format,
    const std::filesystem::path& directory, ExportOptions options);

}  // namespace tracerd::exporter
