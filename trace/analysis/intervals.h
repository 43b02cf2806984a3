// Searches in intervals that are in order, and apart.
#pragma once

#include <algorithm>
#include <ranges>

#include "trace/model/metadata.h"

namespace tracerd::analysis {

// The one that holds that time, or null.
template <std::ranges::contiguous_range Intervals>
auto* IntervalAt(Intervals& intervals, int64_t time) {
  const auto after = std::ranges::partition_point(
      intervals, [&](const model::Interval& each) { return each.start <= time; });
  return after != intervals.begin() && time < after[-1].end ? &after[-1] : nullptr;
}

// How much of `whole` they cover.
template <std::ranges::contiguous_range Intervals>
int64_t Overlap(const Intervals& intervals, model::Interval whole) {
  int64_t overlap = 0;
  auto each = std::ranges::partition_point(
      intervals, [&](const model::Interval& one) { return one.end <= whole.start; });
  for (; each != intervals.end() && each->start < whole.end; ++each)
    overlap += std::min(whole.end, each->end) - std::max(whole.start, each->start);
  return overlap;
}

// A source starts and stops a moment after the step that opened or closed its window, so this
// allows a tenth to be missing.
template <std::ranges::contiguous_range Intervals>
bool Covers(const Intervals& coverage, model::Interval step) {
  return Overlap(coverage, step) >= step.length() - step.length() / 10;
}

}  // namespace tracerd::analysis
