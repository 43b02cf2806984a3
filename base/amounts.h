// Reads amounts as people write them. `name` is the flag or key, for the message.
#pragma once

#include <cstdint>
#include <string>

#include "base/status.h"

namespace tracerd {

// Empty text is 0. Errors are InvalidArgument.
absl::StatusOr<uint64_t> ParseMicroseconds(const std::string& name, const std::string& text,
                                           double least);
absl::StatusOr<uint64_t> ParseBytes(const std::string& name, const std::string& text,
                                    double least = 1);
absl::StatusOr<uint64_t> ParseCount(const std::string& name, const std::string& text, double least);
// "1%" or "1" is 0.01.
absl::StatusOr<double> ParsePercent(const std::string& name, const std::string& text);

}  // namespace tracerd
