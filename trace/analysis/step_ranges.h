// When each step began and ended.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "trace/store/trace.h"

namespace tracerd::analysis {

struct StepRange {
  int64_t number = 0;
  int64_t start = 0;
  int64_t end = 0;
};

inline constexpr std::string_view kProfilerStepPrefix = "ProfilerStep#";

// One process's, in order. They come from its step rule, or else from torch.profiler's
// ProfilerStep#N spans. The first step of a rule begins with the process's first event, unless a
// filter has noted when it did.
std::vector<StepRange> FindStepRanges(store::Trace& trace, uint32_t process);

// The number of the step that ran at that time.
std::optional<int64_t> StepAt(std::span<const StepRange> steps, int64_t time);

}  // namespace tracerd::analysis
