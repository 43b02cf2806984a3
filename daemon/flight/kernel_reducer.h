// Reduces device work that is about to be forgotten to statistics for each kernel and step.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <vector>

#include "trace/analysis/kernel_statistics.h"

namespace tracerd::flight {

class KernelReducer {
 public:
  void NoteStepEnd(int64_t time);
  void Add(const model::EventBlock& stream);
  // What was added since the last call. A step can have rows in several calls, which readers add
  // up.
  std::vector<model::EventBlock> Take(uint32_t track);

 private:
  // The step, or else the second, that holds the time.
  model::Interval StretchAt(int64_t time) const;

  std::deque<int64_t> step_ends_;
  // By the stretch's start, and by name.
  absl::flat_hash_map<std::pair<int64_t, model::StringId>, analysis::KernelRuns> runs_;
};

}  // namespace tracerd::flight
