#pragma once

#include <functional>
#include <random>

#include "tests/trace/test_trace.h"

namespace tracerd::explain {

// A flight recorder's view of a job: ops in few of its steps, and ten samples a second at seeded
// times.
class TestSnapshot : public TestTrace {
 public:
  explicit TestSnapshot(uint32_t seed) : random_(seed) { EditInfo().trigger = "manual"; }

  // `step` calls Run and RunOp. The optimizer's step, which takes 1 ms, follows it.
  void AddLoop(uint32_t index, uint64_t steps, const std::function<void(uint64_t)>& step) {
    const int pid = 100 + static_cast<int>(index);
    model::Process& process = EditProcess(index);
    process.pid = pid;
    process.step_rule = "optimizer";
    process.steps_from = now_ = sampled_ = 1;
    thread_ = {NewTrack(model::TrackKind::kThread, pid, index), 1, 1, {}};
    samples_ = {NewTrack(model::TrackKind::kSamples, pid, index), 1, 1, {}};
    due_ = pause_(random_);
    for (uint64_t number = 0; number < steps; ++number) {
      is_detailed_ = number % 100 == 2;
      step(number);
      Run(Line(99), 1, "Optimizer.step#SGD.step");
      thread_.events.push_back({.start = now_,
                                .end = now_,
                                .value = number,
                                .name = Intern("optimizer"),
                                .kind = model::EventKind::kStep});
    }
    thread_.to = samples_.to = now_;
    AddBlock(std::move(thread_));
    AddBlock(std::move(samples_));
  }

  void Run(model::FrameId stack, int64_t ms, const char* span = nullptr) {
    const int64_t start = std::exchange(now_, now_ + ms * kMillisecond);
    if (span != nullptr) {
      thread_.events.push_back({.start = start,
                                .end = now_,
                                .name = Intern(span),
                                .stack = stack,
                                .kind = model::EventKind::kSpan});
    }
    for (; due_ <= now_; due_ += pause_(random_)) AddSample(stack, true);
  }

  // It takes 1 ms, without the GIL.
  void RunOp(model::FrameId stack) {
    const int64_t start = std::exchange(now_, now_ + kMillisecond);
    if (is_detailed_) {
      thread_.events.push_back({.start = start,
                                .end = now_,
                                .name = Intern("aten::mm"),
                                .stack = stack,
                                .kind = model::EventKind::kOp});
    }
    for (; due_ <= now_; due_ += pause_(random_)) AddSample(stack, false);
  }

  // Within the next millisecond.
  bool IsSampleDue() const { return due_ <= now_ + kMillisecond; }

  model::FrameId Line(uint32_t line, const char* function = "main", model::FrameId caller = 0) {
    return Intern(
        model::Frame{caller, Intern("train.py"), Intern(function), line, model::FrameRole::kUser});
  }

 private:
  static constexpr int64_t kMillisecond = 1'000'000;

  // Equal samples in a row are stored as one run.
  void AddSample(model::FrameId stack, bool holds_gil) {
    if (samples_.events.empty() || samples_.events.back().stack != stack) {
      samples_.events.push_back({.start = sampled_,
                                 .name = Intern("running"),
                                 .stack = stack,
                                 .kind = model::EventKind::kSample});
    }
    model::Event& run = samples_.events.back();
    run.end = sampled_ = due_;
    ++run.value;
    if (holds_gil) run.flags = model::Event::kHoldsGil;
  }

  std::minstd_rand random_;
  std::uniform_int_distribution<int64_t> pause_{50 * kMillisecond, 150 * kMillisecond};
  model::EventBlock thread_;
  model::EventBlock samples_;
  bool is_detailed_ = false;
  int64_t now_ = 0;
  int64_t sampled_ = 0;
  int64_t due_ = 0;
};

}  // namespace tracerd::explain
