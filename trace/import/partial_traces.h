// Where `tracectl run` keeps a trace until it is finished, and where that stays if `run` is killed.
//
// A job may insist on an empty output directory, or clear it, so the trace is kept outside. Its
// place follows from the output directory's path, so that reading the directory still finds it.
#pragma once

#include <filesystem>
#include <vector>

#include "base/status.h"

namespace tracerd::importer {

// Makes a directory for one run that will write to `output_dir`.
absl::StatusOr<std::filesystem::path> MakePartialDir(const std::filesystem::path& output_dir);

// Leaves a directory that still holds a trace.
void RemovePartialDir(const std::filesystem::path& dir);

// The directories of the runs that write to `output_dir`, or did until they were killed.
std::vector<std::filesystem::path> FindPartialDirs(const std::filesystem::path& output_dir);

}  // namespace tracerd::importer
