#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "trace/model/event.h"

namespace tracerd {

struct Nesting {
  // How long, within this block's range, it was the thread's innermost span. These add up over a
  // span's blocks, and are never negative, even if imported spans overlap.
  int64_t self = 0;
  bool is_inside_op = false;
};

// One for each event of a thread's block.
inline std::vector<Nesting> MeasureNesting(const EventBlock& block) {
  std::vector<Nesting> nesting(block.events.size());
  std::vector<uint32_t> open;
  int64_t now = block.from;
  const auto advance = [&](int64_t time) {
    for (; !open.empty(); open.pop_back()) {
      const int64_t end = block.events[open.back()].end;
      const int64_t until = std::max(now, std::min(end, time));
      nesting[open.back()].self += until - now;
      now = until;
      if (end > time) break;
    }
    now = std::max(now, time);
  };
  for (uint32_t i = 0; i < block.events.size(); ++i) {
    const Event& event = block.events[i];
    if (!IsHostSpan(event.kind)) continue;
    if (event.Has(Event::kAsync)) {
      if (!event.Has(Event::kContinues)) nesting[i].self = event.end - event.start;
      continue;
    }
    advance(event.start);
    nesting[i].is_inside_op = !open.empty() && (nesting[open.back()].is_inside_op ||
                                                block.events[open.back()].kind == EventKind::kOp);
    open.push_back(i);
  }
  advance(block.to);
  return nesting;
}

}  // namespace tracerd
