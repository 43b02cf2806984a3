// Cuts traces down, redacts them and merges them. Each result is a new trace in a scratch file, so
// every format and analysis sees the same events.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "base/progress.h"
#include "proto/sources.h"
#include "trace/store/trace.h"

namespace tracerd::edit {

// Spans are clipped to the window and marked as cut. Device work stays whole: with steps, that
// which they launched, and with times, also that which ran then.
struct Selection {
  // Nanoseconds from the start of the earliest trace.
  std::optional<int64_t> from;
  std::optional<int64_t> to;
  // The first and the last.
  std::optional<std::pair<int64_t, int64_t>> steps;
  // None means all. No value stands for processes without a rank.
  std::set<std::optional<int32_t>> ranks;
  std::optional<int64_t> pid;
  SourceSet sources = kAllSources;
  bool redact = false;

  bool operator==(const Selection&) const = default;
};

// Leaves out traces that have no chosen process. NotFound, with what there is to choose from, if
// nothing is left.
absl::StatusOr<std::vector<store::Trace>> Select(std::vector<store::Trace> traces,
                                                 const Selection& selection,
                                                 const Progress& progress = {});

// What is chosen of them all, as one trace.
absl::StatusOr<store::Trace> Merge(std::span<store::Trace> traces, const Selection& selection = {},
                                   const Progress& progress = {});

}  // namespace tracerd::edit
