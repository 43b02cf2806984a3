// Bounds the time that one process can make the event loop spend searching its open spans.
//
// An end that does not close the innermost span is looked for among all of them. A program with
// thousands open that floods its ring with such ends would stall every other process's draining.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace tracerd::decode {

class SearchBudget {
 public:
  // False once the budget is used up.
  bool Spend(size_t spans_searched) {
    if (spans_searched <= kFreeSpans) [[likely]] {
      return true;
    }
    left_ -= std::min<uint64_t>(left_, spans_searched);
    return left_ != 0;
  }

  void Refill() {
    const Clock::time_point now = Clock::now();
    left_ = std::min<uint64_t>(kMost, left_ + (now - refilled_) / kTimePerSpan);
    refilled_ = now;
  }

 private:
  using Clock = std::chrono::steady_clock;

  // A search this short costs about what decoding the record does.
  static constexpr size_t kFreeSpans = 64;
  // Enough for all that one thread may have open to end at once, in the worst order.
  static constexpr uint64_t kMost = 150'000'000;
  static constexpr std::chrono::nanoseconds kTimePerSpan{10};

  uint64_t left_ = kMost;
  Clock::time_point refilled_ = Clock::now();
};

}  // namespace tracerd::decode
