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
  // The row of the innermost op around it, or -1.
  int32_t op = -1;
};

// One for each event of a thread's block. Only spans of `kinds` take time from one another.
inline std::vector<Nesting> MeasureNesting(const EventBlock& block, KindSet kinds) {
  std::vector<Nesting> nesting(block.events.size());
  std::vector<int32_t> open;
  int64_t now = block.from;
  const auto advance = [&](int64_t start, bool is_instant) {
    for (; !open.empty(); open.pop_back()) {
      const int64_t end = block.events[open.back()].end;
      const int64_t until = std::max(now, std::min(end, start));
      nesting[open.back()].self += until - now;
      now = until;
      if (end > start || (end == start && is_instant)) break;
    }
    now = std::max(now, start);
  };
  for (int32_t i = 0; i < std::ssize(block.events); ++i) {
    const Event& event = block.events[i];
    const bool is_span = IsIn(event.kind, kinds);
    if (!is_span && event.kind != EventKind::kMemory) continue;
    if (event.Has(Event::kAsync)) {
      if (!event.Has(Event::kContinues)) nesting[i].self = event.end - event.start;
      continue;
    }
    advance(event.start, event.start == event.end);
    if (!open.empty()) {
      const int32_t outer = open.back();
      nesting[i].op = block.events[outer].kind == EventKind::kOp ? outer : nesting[outer].op;
    }
    if (is_span) open.push_back(i);
  }
  advance(block.to, false);
  return nesting;
}

}  // namespace tracerd
