#pragma once

#include <string>

#include "client/tracectl/daemon_client.h"
#include "trace/base/output_file.h"

namespace tracerd {

// Opens `-o`. A directory, or a path that ends in '/', gets a file named after this host.
absl::StatusOr<OutputFile> CreateOutput(const std::string& path);

// Writes a stored capture in the format that the file's ending names, or else as `.trd`.
absl::Status Download(const DaemonClient& daemon, const std::string& id, OutputFile& output);

}  // namespace tracerd
