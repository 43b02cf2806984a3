// A job's steps as a counter: those of the process that is furthest behind. One that begins again
// from 0 counts on from the job's total, so that the counter never falls.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

namespace tracerd::core {

class StepTotal {
 public:
  // `steps` is by pid, and has every process that runs now.
  uint64_t Update(const std::map<int64_t, uint64_t>& steps) {
    std::erase_if(counts_, [&](const auto& each) { return !steps.contains(each.first); });
    uint64_t least = steps.empty() ? total_ : UINT64_MAX;
    for (const auto& [pid, own] : steps) {
      Count& count = counts_[pid];
      if (own < count.own || own + count.before < total_) count.before = total_;
      count.own = own;
      least = std::min(least, count.before + own);
    }
    return total_ = std::max(total_, least);
  }

 private:
  struct Count {
    uint64_t before = 0;
    uint64_t own = 0;
  };

  std::map<int64_t, Count> counts_;
  uint64_t total_ = 0;
};

}  // namespace tracerd::core
