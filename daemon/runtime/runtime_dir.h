#pragma once

#include <filesystem>

#include "base/file.h"

namespace tracerd::runtime {

std::filesystem::path DefaultRuntimeDir();
std::filesystem::path DefaultStateDir();

// Makes the directory for the sockets, and holds it against other daemons while the result lives.
absl::StatusOr<UniqueFd> ClaimRuntimeDir(const std::filesystem::path& dir, bool is_shared);

}  // namespace tracerd::runtime
