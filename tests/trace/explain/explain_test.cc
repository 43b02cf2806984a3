#include "trace/explain/explain.h"

#include <gmock/gmock.h>

#include "tests/trace/test_trace.h"
#include "trace/job/stacks.h"

namespace tracerd::explain {
namespace {

using testing::HasSubstr;

constexpr int64_t kMillisecond = 1'000'000;

// 2,000 steps of 10 ms, with ops once in `period`. The first is cut short, and one is slow: it
// saves, or else runs `extra_ops`.
class Snapshot : public TestTrace {
 public:
  explicit Snapshot(int64_t slow_step, int64_t period = 50, int extra_ops = 0) {
    EditInfo().trigger = "slow";
    EditProcess(0).step_rule = "optimizer";
    model::EventBlock thread{NewTrack(model::TrackKind::kThread, 1), 1, 1, {}};
    model::EventBlock samples{NewTrack(model::TrackKind::kSamples, 1), 1, 1, {}};
    for (int64_t step = 0; step < 2000; ++step) {
      for (int i = 0; step == slow_step && i < extra_ops; ++i)
        Add(thread, model::EventKind::kOp, "aten::mm", 2, Line("evaluate", 44));
      if (step == slow_step && extra_ops == 0)
        Add(samples, model::EventKind::kSample, "blocked", 400, Line("save", 57));
      if (step % 10 == 5) {
        samples.events.push_back({.start = now_,
                                  .end = now_ + 10 * kMillisecond,
                                  .stack = Line("main", 30),
                                  .kind = model::EventKind::kSample});
      }
      if (step % period == 25) {
        Add(thread, model::EventKind::kOp, "aten::sort", 6, Line("main", 20));
        Add(thread, model::EventKind::kOp, "aten::add", 3, Line("main", 21));
      } else if (step != 0) {
        now_ += 9 * kMillisecond;
      }
      Add(thread, model::EventKind::kSpan, "Optimizer.step#SGD.step", 1, 0);
      Add(thread, model::EventKind::kStep, "optimizer", 0, 0).value = step;
    }
    thread.to = samples.to = now_;
    AddBlock(std::move(thread));
    AddBlock(std::move(samples));
  }

 private:
  model::FrameId Line(const char* function, uint32_t line) {
    return Intern(
        model::Frame{0, Intern("train.py"), Intern(function), line, model::FrameRole::kUser});
  }

  model::Event& Add(model::EventBlock& block, model::EventKind kind, const char* name, int64_t ms,
                    model::FrameId stack) {
    const int64_t start = std::exchange(now_, now_ + ms * kMillisecond);
    return block.events.emplace_back(model::Event{
        .start = start, .end = now_, .name = Intern(name), .stack = stack, .kind = kind});
  }

  int64_t now_ = 1;
};

class SnapshotTest : public testing::TestWithParam<int64_t> {};

TEST_P(SnapshotTest, TheSlowStepComesFirstWithItsLineAndFewDetailedStepsStandForAll) {
  store::Trace trace = Snapshot(GetParam()).Finish();
  const Explanation explanation = Explain({&trace, 1}, {}).value();

  ASSERT_EQ(explanation.findings.size(), 2);
  EXPECT_EQ(explanation.findings[0].text, "step " + std::to_string(GetParam()) +
                                              " took 410.0 ms (median 10.0 ms): 400.0 ms in save, "
                                              "train.py:57, saving a checkpoint");
  EXPECT_THAT(explanation.findings[1].text, HasSubstr("aten::sort, 1 call per step"));
  EXPECT_NEAR(explanation.findings[1].each, 6 * kMillisecond, 10'000);
  ASSERT_EQ(explanation.job->profiles[0].kinds.size(), 1);
  EXPECT_EQ(explanation.job->profiles[0].kinds[0].steps, 1999);
  EXPECT_EQ(explanation.path->step->number % 50, 25);
}

// Without its ops, and with them.
INSTANTIATE_TEST_SUITE_P(Steps, SnapshotTest, testing::Values(1500, 1525));

TEST(SnapshotDetail, ASlowStepWithManyOpsDoesNotMakeTheUsualDetailedStepsLookEmpty) {
  store::Trace trace = Snapshot(1025, /*period=*/500, /*extra_ops=*/200).Finish();
  const Explanation explanation = Explain({&trace, 1}, {}).value();

  std::vector<int64_t> detailed;
  for (const job::Step& step : explanation.job->profiles[0].steps) {
    if (step.is_detailed) detailed.push_back(step.number);
  }
  EXPECT_THAT(detailed, testing::ElementsAre(25, 525, 1525));
  ASSERT_FALSE(explanation.findings.empty());
  EXPECT_THAT(explanation.findings[0].text, HasSubstr("step 1025 took 410.0 ms"));
  EXPECT_EQ(explanation.findings[0].place.line, 44);
}

TEST(SnapshotDetail, AJobThatTakesStepsIsNotHungThoughItsSamplesAllShowOneLine) {
  store::Trace trace = Snapshot(25, /*period=*/2000).Finish();
  const Explanation explanation = Explain({&trace, 1}, {}).value();

  ASSERT_FALSE(explanation.findings.empty());
  for (const Finding& finding : explanation.findings) EXPECT_NE(finding.kind, "hang");
}

TEST(SnapshotDetail, TheSlowStepIsExplainedThoughNoOtherHasOps) {
  store::Trace trace = Snapshot(25, /*period=*/2000, /*extra_ops=*/200).Finish();
  const Explanation explanation = Explain({&trace, 1}, {}).value();

  ASSERT_FALSE(explanation.findings.empty());
  EXPECT_THAT(explanation.findings[0].text, HasSubstr("step 25 took 410.0 ms"));
  EXPECT_EQ(explanation.findings[0].place.line, 44);
}

TEST(SnapshotDetail, NativeCodeInAPackagesModelIsItsWorkThoughNoOpWasSeenThere) {
  TestTrace builder;
  const auto frame = [&](model::FrameId caller, const char* file, const char* function,
                         model::FrameRole role = model::FrameRole::kUser) {
    return builder.Intern(
        model::Frame{caller, builder.Intern(file), builder.Intern(function), 1, role});
  };
  const model::FrameId own = frame(0, "serve.py", "main");
  const model::FrameId call = frame(own, "/site-packages/torch/nn/modules/module.py", "_call_impl",
                                    model::FrameRole::kLibrary);
  const model::FrameId in_model = frame(call, "/site-packages/models/gpt.py", "forward");
  const model::FrameId beside_it = frame(own, "/site-packages/pandas/frame.py", "merge");
  const store::Trace trace = builder.Finish();
  const auto is_model_work = [stacks = job::Stacks(trace)](model::FrameId stack, bool holds_gil) {
    analysis::Sample sample;
    sample.stack = stack;
    sample.holds_gil = holds_gil;
    return stacks.IsModelWork(sample, {}, /*is_in_gap=*/false);
  };

  EXPECT_TRUE(is_model_work(in_model, false));
  EXPECT_FALSE(is_model_work(in_model, true));
  EXPECT_FALSE(is_model_work(beside_it, false));
}

}  // namespace
}  // namespace tracerd::explain
