// Chooses N for "one step in N is recorded in full".
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <deque>
#include <vector>

namespace tracerd::flight {

class DetailPacer {
 public:
  // `budget` is the share of the job's time that all of the flight recorder may take.
  explicit DetailPacer(double budget) : budget_(budget) {}

  // After a detailed step. Times are nanoseconds.
  void Learn(uint64_t ops, int64_t duration, int64_t usual) {
    ops_ = static_cast<double>(ops);
    if (excesses_.size() == kRemembered) excesses_.pop_front();
    excesses_.push_back(duration - usual);
  }

  uint64_t StepsToSkip(int64_t usual_step) const {
    const double cost = std::max(ops_ * kLeastCostOfOp + kCostOfSwitching, MeasuredCost());
    // The other half is for what is always on.
    const double period = std::max(cost / (budget_ / 2), ops_ / kMostOpsPerSecond * 1e9);
    return static_cast<uint64_t>(
        std::ceil(period / static_cast<double>(std::max<int64_t>(usual_step, 1))));
  }

 private:
  static constexpr size_t kRemembered = 5;
  // Steps vary too much for a small cost to be measured, so it is never taken to be below this.
  static constexpr double kLeastCostOfOp = 500;
  static constexpr double kCostOfSwitching = 100'000;
  // More would cost the daemon time, and push the older past out of memory.
  static constexpr double kMostOpsPerSecond = 5000;

  // The first ones warm caches up.
  double MeasuredCost() const {
    if (excesses_.size() < 3) return 0;
    std::vector<int64_t> sorted(excesses_.begin(), excesses_.end());
    std::ranges::sort(sorted);
    return static_cast<double>(sorted[sorted.size() / 2]);
  }

  double budget_;
  double ops_ = 0;
  std::deque<int64_t> excesses_;
};

}  // namespace tracerd::flight
