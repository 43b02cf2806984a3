#include <gmock/gmock.h>

#include <random>

#include "tests/trace/test_trace.h"
#include "trace/explain/explain.h"

namespace tracerd::explain {
namespace {

constexpr int64_t kMillisecond = 1'000'000;
constexpr uint32_t kSlowLine = 20;

// A flight recorder's view of two ranks: 1,000 steps without ops, and ten samples a second. Both
// run six lines of 2 ms. Then rank 1 spends 4 ms on another, while rank 0 waits for it.
class RanksSnapshot : public TestTrace {
 public:
  explicit RanksSnapshot(uint32_t seed) : random_(seed) {
    EditInfo().trigger = "manual";
    AddProcess({});
    AddRank(0);
    AddRank(1);
  }

 private:
  void AddRank(int32_t rank) {
    const auto index = static_cast<uint32_t>(rank);
    model::Process& process = EditProcess(index);
    process.pid = 100 + rank;
    process.rank = rank;
    process.world_size = 2;
    process.step_rule = "optimizer";
    process.steps_from = 1;
    model::EventBlock thread{NewTrack(model::TrackKind::kThread, 100 + rank, index), 1, 1, {}};
    model::EventBlock samples{NewTrack(model::TrackKind::kSamples, 100 + rank, index), 1, 1, {}};
    int64_t now = 1;
    int64_t sampled = 1;
    int64_t due = pause_(random_);
    const auto run = [&](uint32_t line, int64_t ms, const char* span = nullptr) {
      const int64_t start = std::exchange(now, now + ms * kMillisecond);
      if (span != nullptr) {
        thread.events.push_back({.start = start,
                                 .end = now,
                                 .name = Intern(span),
                                 .stack = Line(line),
                                 .kind = model::EventKind::kSpan});
      }
      for (; due <= now; due += pause_(random_)) {
        samples.events.push_back({.start = std::exchange(sampled, due),
                                  .end = due,
                                  .value = 1,
                                  .name = Intern("running"),
                                  .stack = Line(line),
                                  .kind = model::EventKind::kSample,
                                  .flags = model::Event::kHoldsGil});
      }
    };
    for (uint64_t step = 0; step < 1000; ++step) {
      for (uint32_t line = 1; line <= 6; ++line) run(line, 2);
      if (rank == 1) run(kSlowLine, 4);
      run(30, rank == 1 ? 1 : 5, "gloo:all_reduce");
      run(31, 1, "Optimizer.step#SGD.step");
      thread.events.push_back({.start = now,
                               .end = now,
                               .value = step,
                               .name = Intern("optimizer"),
                               .kind = model::EventKind::kStep});
    }
    thread.to = samples.to = now;
    AddBlock(std::move(thread));
    AddBlock(std::move(samples));
  }

  model::FrameId Line(uint32_t line) {
    return Intern(
        model::Frame{0, Intern("train.py"), Intern("main"), line, model::FrameRole::kUser});
  }

  std::minstd_rand random_;
  std::uniform_int_distribution<int64_t> pause_{50 * kMillisecond, 150 * kMillisecond};
};

TEST(StragglerTest, ASnapshotsFewSamplesNameTheLateRanksLineWheneverTheyFall) {
  for (uint32_t seed = 1; seed <= 20; ++seed) {
    SCOPED_TRACE(seed);
    store::Trace trace = RanksSnapshot(seed).Finish();
    const Explanation explanation = Explain({&trace, 1}, {}).value();

    ASSERT_FALSE(explanation.findings.empty());
    const Finding& first = explanation.findings[0];
    EXPECT_THAT(first.text, testing::StartsWith("rank 1 reaches all_reduce 4.0"));
    EXPECT_EQ(first.place.line, kSlowLine) << first.text;
  }
}

}  // namespace
}  // namespace tracerd::explain
