// Notices launches of CUDA graphs for which no work is reported, in whatever order the two come.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace tracerd::decode {

class GraphLaunches {
 public:
  void AddLaunch(uint32_t correlation) {
    if (launches_.size() < kMaxLaunches) launches_.push_back(correlation);
  }
  void AddWork(uint32_t correlation) {
    has_work_.resize(kIds);
    has_work_[correlation % kIds] = true;
  }
  // Never too high, as ids that share a bit only hide each other.
  uint64_t CountEmpty() const {
    return std::ranges::count_if(
        launches_, [&](uint32_t id) { return has_work_.empty() || !has_work_[id % kIds]; });
  }

 private:
  static constexpr size_t kMaxLaunches = 4096;
  static constexpr size_t kIds = 1U << 20;

  std::vector<uint32_t> launches_;
  std::vector<bool> has_work_;
};

}  // namespace tracerd::decode
