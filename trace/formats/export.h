// The formats that traces can be written in.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trace/base/output_file.h"
#include "trace/base/progress.h"
#include "trace/store/trace.h"

namespace tracerd {

struct ExportOptions {
  // For a format that holds one process.
  std::optional<int64_t> pid;
  Progress progress;
};

std::vector<std::string> ExportFormatNames();

// By the path's ending. Empty if that names no format.
std::string ExportFormatOf(const std::filesystem::path& path);

// Compresses text if the path ends in ".gz", and commits the file.
absl::Status ExportTraces(std::span<Trace> traces, std::string_view format, OutputFile& output,
                          const ExportOptions& options = {});

}  // namespace tracerd
