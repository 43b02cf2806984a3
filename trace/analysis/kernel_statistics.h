// Each kernel's runs in each step. A flight recorder keeps only these of all but its last seconds.
#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <string>

#include "trace/model/args.h"
#include "trace/store/trace.h"

namespace tracerd::analysis {

struct KernelRuns {
  static KernelRuns Of(const model::Event& work) {
    const int64_t length = work.end - work.start;
    return {work.start, 1, length, length, length};
  }
  // From an event on a track whose role is kKernelStatistics.
  static KernelRuns Of(const model::Event& statistic, model::Args args);
  std::string ToArgs() const;

  void Add(const KernelRuns& other) {
    // The sums wrap, as a file can claim any numbers.
    const auto sum = [](uint64_t a, uint64_t b) { return static_cast<int64_t>(a + b); };
    *this = {std::min(first, other.first), sum(runs, other.runs), sum(total, other.total),
             std::min(shortest, other.shortest), std::max(longest, other.longest)};
  }

  int64_t first = model::kMaxTime;  // the earliest start
  int64_t runs = 0;
  int64_t total = 0;
  int64_t shortest = INT64_MAX;
  int64_t longest = 0;
};

// By the index of the interval that it started in, or -1, and by name.
using KernelStatistics = std::map<std::pair<int64_t, model::StringId>, KernelRuns>;

// Of the device work that the trace has in full, and of what was reduced. `intervals` are in order.
KernelStatistics FindKernelStatistics(store::Trace& trace, uint32_t process,
                                      std::span<const model::Interval> intervals);

}  // namespace tracerd::analysis
