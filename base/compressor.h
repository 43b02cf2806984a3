#pragma once

#include <functional>

#include "base/file.h"

namespace tracerd {

enum class Compression { kNone, kGzip, kZstd };

// Runs `write`, and passes what it writes to `sink` compressed.
absl::Status Compress(Compression compression, const ByteSink& sink,
                      const std::function<absl::Status(const ByteSink&)>& write);

}  // namespace tracerd
