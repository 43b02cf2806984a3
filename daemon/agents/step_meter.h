// A process's step time from its step counter alone, which costs the job nothing.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>
#include <utility>

namespace tracerd::agents {

class StepMeter {
 public:
  using Clock = std::chrono::steady_clock;

  // Call at least once a second.
  void Observe(uint64_t steps, Clock::time_point now) {
    if (steps == last_.steps && !marks_.empty()) return;
    if (steps < last_.steps) marks_.clear();  // a better rule counts from 0
    last_ = {steps, now};
    if (!marks_.empty() && now - marks_.back().time < kMarkPeriod) return;
    marks_.push_back(last_);
    // The first mark is where we began to look, and not where a step ended.
    if (marks_.size() > kMaxMarks || (marks_.size() == 3 && !std::exchange(is_warm_, true)))
      marks_.pop_front();
  }

  // The mean over about 16 seconds, or 16 steps if that is longer.
  std::optional<double> StepSeconds() const {
    if (marks_.empty() || last_.steps == marks_.front().steps) return std::nullopt;
    return Seconds(last_.time - marks_.front().time).count() /
           static_cast<double>(last_.steps - marks_.front().steps);
  }
  double SecondsSinceStep(Clock::time_point now) const { return Seconds(now - last_.time).count(); }

 private:
  using Seconds = std::chrono::duration<double>;
  static constexpr auto kMarkPeriod = std::chrono::milliseconds(900);
  static constexpr size_t kMaxMarks = 16;

  struct Mark {
    uint64_t steps = 0;
    Clock::time_point time;
  };

  std::deque<Mark> marks_;
  Mark last_;
  bool is_warm_ = false;
};

}  // namespace tracerd::agents
