#pragma once

#include <cstddef>
#include <functional>

namespace tracerd {

// Calls `task` with each number below `count`, perhaps on several threads at once. This library
// starts none itself.
using ForEach = std::function<void(size_t count, const std::function<void(size_t)>& task)>;

inline void OneByOne(size_t count, const std::function<void(size_t)>& task) {
  for (size_t index = 0; index < count; ++index) task(index);
}

}  // namespace tracerd
