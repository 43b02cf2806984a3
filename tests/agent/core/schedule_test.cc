#include "agent/core/schedule.h"

#include <gtest/gtest.h>

#include "agent/core/plugin.h"
#include "proto/step_leader.h"

namespace tracerd::agent {
namespace {

constexpr SourceSet kOps = kSourceSpans | kSourceOps;

class ScheduleTest : public testing::Test {
 protected:
  void Arm(const std::vector<abi::Window>& windows) { schedule_.Update(windows, highest_, ++now_); }

  void Step(StepRule rule = StepRule::kOptimizer) {
    if (rule != StepRule::kNamed) highest_ = std::max(highest_, rule);
    schedule_.OnStep(rule, highest_, ++now_);
  }

  // One character a step: '#' if it was recorded.
  std::string Play(int steps) {
    std::string recorded;
    for (int i = 0; i < steps; ++i, Step())
      recorded += (schedule_.Recording() & kOps) != 0 ? '#' : '.';
    return recorded;
  }

  Schedule schedule_;
  StepRule highest_ = StepRule::kNone;
  uint64_t now_ = 0;
};

TEST_F(ScheduleTest, NewProcessRecordsFromItsFirstStep) {
  Arm({{.capture = 1, .sources = kOps, .steps = 2}});
  EXPECT_EQ(Play(4), "##..");
}

TEST_F(ScheduleTest, SteppingProcessWaitsForABoundaryAndThenSkips) {
  Step();
  Arm({{.capture = 1, .sources = kOps, .skip_steps = 2, .steps = 2}});
  EXPECT_EQ(Play(7), "...##..");
}

TEST_F(ScheduleTest, ViewsAreSkippedOnlyIfEveryWindowWithOpsSkipsThem) {
  const abi::Window spans{.capture = 2, .sources = kSourceSpans};
  const abi::Window narrow{.capture = 1, .sources = kOps | kSkipViews};
  Arm({spans, narrow});
  EXPECT_EQ(schedule_.Recording(), kOps | kSkipViews);
  Arm({spans, narrow, {.capture = 3, .sources = kOps}});
  EXPECT_EQ(schedule_.Recording(), kOps);
  const SourceSet only_lite_interpreter = kSkipAllScopes & ~SkipScope(6);
  Arm({spans, {.capture = 5, .sources = kOps | kSkipViews | only_lite_interpreter}});
  EXPECT_EQ(schedule_.Recording(), kOps);
  Arm({spans});
  EXPECT_EQ(schedule_.Recording(), kSourceSpans);
}

TEST_F(ScheduleTest, SourcesAreTheUnionOfTheOpenWindows) {
  const abi::Window gpu{.capture = 2, .sources = kSourceSpans | kSourceGpu};
  Arm({{.capture = 1, .sources = kOps}, gpu});
  EXPECT_EQ(schedule_.Recording(), kOps | kSourceGpu);
  Arm({gpu});
  EXPECT_EQ(schedule_.Recording(), gpu.sources);
}

TEST_F(ScheduleTest, GpuIsPreparedOneStepEarlyAndHeldUntilWithdrawn) {
  Arm({{.capture = 1, .sources = kOps | kSourceGpu, .skip_steps = 2, .steps = 1}});
  EXPECT_EQ(schedule_.Prepared(), 0U);
  Step();
  EXPECT_EQ(schedule_.Prepared(), kSourceGpu);
  EXPECT_EQ(Play(3), ".#.");
  EXPECT_EQ(schedule_.Prepared(), kSourceGpu);
  Arm({});
  EXPECT_EQ(schedule_.Prepared(), 0U);
}

TEST_F(ScheduleTest, WindowOfStepsIsHeldUntilABoundaryAtWhichTheGpuIsReady) {
  for (const bool has_stepped : {false, true}) {
    if (has_stepped) Step();
    schedule_.SetReady(kSourceKernels);
    Arm({{.capture = has_stepped ? 3U : 1U, .sources = kOps | kDeviceSources, .steps = 2}});
    EXPECT_EQ(Play(3), "...");
    schedule_.SetReady(kDeviceSources);
    EXPECT_FALSE(schedule_.OpenReleased(++now_));
    EXPECT_EQ(Play(4), ".##.");
  }
}

TEST_F(ScheduleTest, WindowOfTimeOpensAsSoonAsTheGpuIsReadyAndOthersDoNotWait) {
  schedule_.SetReady(0);
  Arm({{.capture = 1, .sources = kOps | kSourceKernels},
       {.capture = 3, .sources = kSourceSamples}});
  Step();
  EXPECT_EQ(schedule_.Recording(), kSourceSamples);
  schedule_.SetReady(kSourceKernels);
  EXPECT_TRUE(schedule_.OpenReleased(++now_));
  EXPECT_EQ(Play(2), "##");
}

TEST_F(ScheduleTest, WorkerThatIsToldToOpenPreparesItsGpuFirst) {
  abi::Window window{.capture = 1, .sources = kOps | kSourceKernels, .skip_steps = 5};
  schedule_.SetReady(0);
  Arm({window});
  window.open_now = 1;
  Arm({window});
  EXPECT_EQ(schedule_.Prepared(), kSourceKernels);
  schedule_.SetReady(kSourceKernels);
  EXPECT_TRUE(schedule_.OpenReleased(++now_));
}

TEST_F(ScheduleTest, RanksWhoseGpusAreReadyAFewStepsApartRecordTheSameSteps) {
  for (const int late : {12, 15}) {
    schedule_ = {};
    schedule_.SetReady(0);
    Arm({{.capture = 1, .sources = kOps | kSourceKernels, .steps = 2, .first_step = 2}});
    std::string recorded = Play(late);
    schedule_.SetReady(kSourceKernels);
    EXPECT_EQ((recorded + Play(10)).find("##"), 18U);
  }
}

TEST_F(ScheduleTest, NamedStepsCountOnlyForTheCaptureThatNamedThem) {
  abi::Window named{.capture = 1, .sources = kSourceSpans, .steps = 1};
  abi::SetText(named.step_on, "batch");
  Arm({named, {.capture = 2, .sources = kSourceOps, .steps = 2}});
  Step();
  EXPECT_EQ(schedule_.Recording(), kOps | kWatchSteps);
  Step(StepRule::kNamed);
  EXPECT_EQ(schedule_.Recording(), kSourceOps);
}

std::string StepsEndedBy(const std::string& calls) {
  static constexpr std::array<char, 128> kObjects{};
  StepLeader<const void*> leader;
  std::string ended;
  for (const char call : calls) ended += leader.EndsStep(&kObjects[call]) ? call : '.';
  return ended;
}

TEST(StepLeaderTest, FirstOfSeveralInALoopEndsTheStep) {
  EXPECT_EQ(StepsEndedBy("ababab"), "a.a.a.");
}

TEST(StepLeaderTest, LoopTakesOverFromWhatRanOnceBeforeIt) {
  EXPECT_EQ(StepsEndedBy("xyababab"), "x...a.a.");
}

}  // namespace
}  // namespace tracerd::agent
