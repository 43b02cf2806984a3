#pragma once

#include <cstdint>
#include <functional>

namespace tracerd {

// Told how far long work has come, in any unit. May be empty.
using Progress = std::function<void(uint64_t done, uint64_t total)>;

}  // namespace tracerd
