#pragma once

#include <span>
#include <string>

#include "base/output_file.h"
#include "client/fleet/fleet.h"

namespace tracerd::fleet {

// Opens `-o`. A directory, or a path that ends in '/', gets a file named after this host.
absl::StatusOr<OutputFile> CreateOutput(const std::string& path);

// Writes a stored capture in the format that the file's ending names, or else as `.trd`.
// The trace gains `warnings`.
absl::Status Download(const DaemonClient& daemon, const std::string& id, OutputFile& output,
                      std::span<const std::string> warnings = {});

// The same for the parts of one capture on many hosts, which become one trace on one clock.
absl::Status DownloadAll(Fleet& fleet, std::span<const Answer<v1::Capture>> parts, bool aligns,
                         OutputFile& output);

}  // namespace tracerd::fleet
