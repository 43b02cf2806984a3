// The figures in the message of torch's out-of-memory error, which is all that a dead job leaves.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tracerd::model {

// Bytes, as exact as the message has them.
struct OutOfMemory {
  std::optional<int64_t> device;
  std::optional<int64_t> requested;
  std::optional<int64_t> capacity;
  std::optional<int64_t> free;
  std::optional<int64_t> in_process;  // torch's and other libraries'
  std::optional<int64_t> allocated;
  std::optional<int64_t> unallocated;  // reserved by torch, besides that
};

// Nothing if the exception is not a GPU's out-of-memory error.
std::optional<OutOfMemory> OutOfMemoryOf(std::string_view exception);

}  // namespace tracerd::model
