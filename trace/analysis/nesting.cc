#include "trace/analysis/nesting.h"

#include <algorithm>
#include <memory>

namespace tracerd::analysis {

std::vector<Nesting> MeasureNesting(const model::EventBlock& block, model::KindSet kinds) {
  struct Open {
    int64_t end;
    int32_t row;
    int32_t op;  // the innermost at or around it
  };
  const auto rows = static_cast<int32_t>(block.events.size());
  // At the bottom is a span that never ends, and has a spare row, so the stack is never empty.
  std::vector<Nesting> nesting(rows + 1);
  const auto stack = std::make_unique_for_overwrite<Open[]>(rows + 1);
  Open* top = stack.get();
  *top = {INT64_MAX, rows, -1};
  int64_t now = block.from;
  const auto advance = [&](int64_t start, bool is_instant) {
    for (const int64_t least_end = is_instant ? start : start + 1; top->end < least_end; --top) {
      const int64_t until = std::max(now, top->end);
      nesting[top->row].self += until - now;
      now = until;
    }
    const int64_t until = std::max(now, start);
    nesting[top->row].self += until - now;
    now = until;
  };
  for (int32_t i = 0; i < rows; ++i) {
    const model::Event& event = block.events[i];
    const bool is_span = model::IsIn(event.kind, kinds);
    if (!is_span && event.kind != model::EventKind::kMemory) continue;
    if (event.Has(model::Event::kAsync)) {
      if (!event.Has(model::Event::kContinues)) nesting[i].self = event.end - event.start;
      continue;
    }
    advance(event.start, event.start == event.end);
    const int32_t op = nesting[i].op = top->op;
    if (is_span) *++top = {event.end, i, event.kind == model::EventKind::kOp ? i : op};
  }
  advance(block.to, false);
  nesting.pop_back();
  return nesting;
}

}  // namespace tracerd::analysis
