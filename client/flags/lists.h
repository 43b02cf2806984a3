// Reads the lists that flags take.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/status.h"

namespace tracerd::flags {

// At commas, without the spaces around each item.
std::vector<std::string> SplitList(const std::string& text);

// Such as "0,4-7". Empty text is no ranks.
absl::StatusOr<std::vector<int32_t>> ParseRanks(const std::string& text);

}  // namespace tracerd::flags
