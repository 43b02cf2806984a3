#pragma once

#include <cstdint>
#include <vector>

#include "trace/model/event.h"

namespace tracerd::analysis {

struct Nesting {
  // How long, within this block's range, it was the thread's innermost span. These add up over a
  // span's blocks, and are never negative, even if imported spans overlap.
  int64_t self = 0;
  // The row of the innermost op around it, or -1.
  int32_t op = -1;
};

// One for each event of a thread's block. Only spans of `kinds` take time from one another.
std::vector<Nesting> MeasureNesting(const model::EventBlock& block, model::KindSet kinds);

}  // namespace tracerd::analysis
