// Mistakes on the command line, as opposed to failures of the work. They end in exit code 2.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/status.h"

namespace tracerd {

absl::Status UsageError(const std::string& message);
bool IsUsageError(const absl::Status& status);

// Turns the error of an amount that was typed into a usage error.
absl::StatusOr<uint64_t> AsUsage(const absl::StatusOr<uint64_t>& amount);

// Nothing if the flag was not given.
absl::StatusOr<std::optional<int64_t>> ParseNumber(const char* flag, const std::string& text,
                                                   int least = 0);

// In microseconds; 0 if the flag was not given.
absl::StatusOr<uint64_t> ParseTime(const char* flag, const std::string& text, double least_us);

}  // namespace tracerd
