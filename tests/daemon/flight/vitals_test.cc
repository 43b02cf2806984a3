#include "daemon/flight/vitals.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/daemon/flight/vitals_feed.h"

namespace tracerd::flight {
namespace {

constexpr uint32_t kMainThread = 100;
constexpr uint32_t kOtherThread = 101;

class VitalsTest : public testing::Test {
 protected:
  // Such as "step 11: 500 ms, usually 100", or nothing.
  std::string TakeOutlier() {
    const std::optional<Outlier> outlier = vitals_.TakeOutlier();
    if (!outlier) return "";
    const auto ms = [](int64_t time) { return static_cast<double>(time) / kMs; };
    return fmt::format("{}: {:g} ms, usually {:g}", outlier->name,
                       ms(outlier->end - outlier->start), ms(outlier->usual));
  }

  void AddUsage(int64_t time, const probes::Usage& usage) {
    probes::Sampling sampling;
    sampling.since = sampling.time = time;
    sampling.usage = usage;
    vitals_.AddSampling(sampling, 0);
  }

  v1::ProcessActivity Describe(int64_t now) const {
    v1::ProcessActivity activity;
    vitals_.Describe(now, activity);
    return activity;
  }

  runtime::FlightSettings settings_ = DefaultSettings();
  Vitals vitals_{settings_, kMainThread, kStart};
  VitalsFeed job_{vitals_, kMainThread};
};

TEST(RecentDurationsTest, MedianIsOfTheLast128) {
  RecentDurations durations;
  for (int i = 0; i < 1000; ++i) durations.Add(9);
  for (int i = 0; i < 63; ++i) durations.Add(1);
  EXPECT_EQ(durations.Usual().median, 9);
  durations.Add(1);
  EXPECT_EQ(durations.Usual().median, 1);
}

TEST(RecentStretchesTest, OverlapsCountOnceInWhateverOrderTheyCome) {
  RecentStretches stretches;
  for (const Stretch stretch : {Stretch{50, 60}, {10, 20}, {80, 90}, {15, 55}})
    stretches.Add(stretch);
  EXPECT_EQ(stretches.TimeIn({0, 100}), 60);
  EXPECT_EQ(stretches.TimeIn({55, 82}), 7);
  EXPECT_EQ(stretches.TimeIn({60, 80}), 0);
}

TEST_F(VitalsTest, StepIsSlowAtFiveTimesTheMedianAndNotBefore) {
  int64_t now = job_.Train(kStart, 10, 100 * kMs);
  job_.StepAt(now += 500 * kMs - 1);
  EXPECT_EQ(TakeOutlier(), "");
  job_.StepAt(now + 500 * kMs);
  EXPECT_EQ(TakeOutlier(), "step 12: 500 ms, usually 100");
  EXPECT_EQ(TakeOutlier(), "");
}

TEST_F(VitalsTest, QuickStepIsSlowOnlyFromSlowMin) {
  int64_t now = job_.Train(kStart, 10, kMs);
  job_.StepAt(now += 100 * kMs - 1);
  EXPECT_EQ(TakeOutlier(), "");
  job_.StepAt(now + 100 * kMs);
  EXPECT_EQ(TakeOutlier(), "step 12: 100 ms, usually 1");
}

TEST_F(VitalsTest, NoStepIsSlowBeforeTenAreKnown) {
  int64_t now = job_.Train(kStart, 9, 100 * kMs);
  job_.StepAt(now += 10 * kSec);
  EXPECT_EQ(TakeOutlier(), "");
  job_.StepAt(now + 10 * kSec);
  EXPECT_EQ(TakeOutlier(), "step 11: 10000 ms, usually 100");
}

TEST_F(VitalsTest, FactorOfZeroFindsNoStepSlow) {
  settings_.slow_factor = 0;
  job_.StepAt(job_.Train(kStart, 20, 100 * kMs) + kMinute);
  EXPECT_EQ(TakeOutlier(), "");
}

TEST_F(VitalsTest, OfSeveralSlowStepsTheSlowestIsKept) {
  int64_t now = job_.Train(kStart, 20, 100 * kMs);
  for (const int64_t seconds : {1, 3, 2}) job_.StepAt(now += seconds * kSec);
  EXPECT_EQ(TakeOutlier(), "step 22: 3000 ms, usually 100");
}

TEST_F(VitalsTest, NewStepRuleForgetsTheOldOnesDurations) {
  job_.UseRule(StepRule::kOptimizer);
  const int64_t now = job_.Train(kStart, 20, 100 * kMs);
  job_.UseRule(StepRule::kExplicit);
  job_.Train(now + kMinute, 20, kSec);
  EXPECT_EQ(TakeOutlier(), "");
  EXPECT_EQ(vitals_.UsualStep(), kSec);
}

TEST_F(VitalsTest, StepIsExcusedByASpanOfSideWorkOverHalfOfItAndNoLess) {
  int64_t now = job_.Train(kStart, 10, 100 * kMs);
  job_.AddSpans({{"checkpoint", now, now + kSec}});
  job_.StepAt(now += 2 * kSec);
  EXPECT_EQ(TakeOutlier(), "");
  job_.AddSpans({{"checkpoint", now, now + kSec - 1}});
  job_.StepAt(now + 2 * kSec);
  EXPECT_EQ(TakeOutlier(), "step 12: 2000 ms, usually 100");
}

TEST_F(VitalsTest, StepIsExcusedBySamplesOfSideWorkOrOfAWaitForRequests) {
  int64_t now = job_.Train(kStart, 20, 100 * kMs);
  for (const Stack& stack :
       {Stack{UserFrame("evaluate")},
        Stack{UserFrame("f"), LibraryFrame("torch/serialization.py", "save")},
        Stack{LibraryFrame("torch/_inductor/compile_fx.py", "compile_fx")}, InSelect()}) {
    job_.Waits(stack, now, now + kSec);
    job_.StepAt(now += 2 * kSec);
    EXPECT_EQ(TakeOutlier(), "") << stack.back().function->name;
  }
  job_.Waits({UserFrame("train_and_evaluate")}, now, now + 2 * kSec);
  job_.StepAt(now + 2 * kSec);
  EXPECT_EQ(TakeOutlier(), "step 25: 2000 ms, usually 100");
}

TEST_F(VitalsTest, RequestIsSlowAtFiveTimesThoseWhoseNamesDifferOnlyInDigits) {
  int64_t now = job_.Serve(kStart, 10, 40 * kMs);
  now = job_.Serve(now, 10, kSec, "upload");
  job_.AddSpans({{"request 10", now, now + 200 * kMs - 1}});
  EXPECT_EQ(TakeOutlier(), "");
  job_.AddSpans({{"request 11", now + kSec, now + kSec + 200 * kMs}});
  EXPECT_EQ(TakeOutlier(), "request 11: 200 ms, usually 40");
}

TEST_F(VitalsTest, InnerSpansCutSpansAndCollectivesAreNoRequests) {
  int64_t now = job_.Serve(kStart, 10, 40 * kMs);
  now = job_.Serve(now, 10, 40 * kMs, "gloo:all_reduce");
  job_.AddSpans({{"outer", now, now + kSec}, {"request 10", now, now + kSec}});
  job_.AddSpans({{"request 11", now + kSec, now + 2 * kSec, model::Event::kCut}});
  job_.AddSpans({{"gloo:all_reduce 10", now + 2 * kSec, now + 3 * kSec}});
  EXPECT_EQ(TakeOutlier(), "");
}

TEST_F(VitalsTest, SpansOfATrainingJobAreNoRequests) {
  job_.StepAt(kStart);
  const int64_t now = job_.Serve(kStart, 10, 40 * kMs);
  job_.AddSpans({{"request 10", now, now + kSec}});
  EXPECT_EQ(TakeOutlier(), "");
}

TEST_F(VitalsTest, GapBetweenAServersRequestsIsNoSlowStep) {
  job_.UseRule(StepRule::kModule);
  const int64_t now = job_.Train(job_.Serve(kStart, 1, kMs), 20, 100 * kMs);
  job_.StepAt(now + kMinute);
  EXPECT_EQ(TakeOutlier(), "");
}

TEST_F(VitalsTest, SlowRequestIsNotExcusedByAThreadThatWaitsForMore) {
  const int64_t now = job_.Serve(kStart, 10, 40 * kMs);
  job_.Waits(InSelect(), now, now + kSec);
  job_.UseThread(kOtherThread);
  job_.AddSpans({{"request 10", now, now + kSec}});
  EXPECT_EQ(TakeOutlier(), "request 10: 1000 ms, usually 40");
}

TEST_F(VitalsTest, EventsOfTheSteppingThreadAreProgressButNotCountersOrOtherThreads) {
  EXPECT_EQ(vitals_.last_progress(), kStart);
  job_.UseThread(kOtherThread);
  job_.StepAt(kStart + kSec);
  job_.AddEvent(model::EventKind::kOp, "aten::mm", kStart + 2 * kSec);
  job_.AddEvent(model::EventKind::kCounter, "loss", kStart + 3 * kSec);
  job_.UseThread(kMainThread);
  job_.AddSpans({{"log", kStart + 4 * kSec, kStart + 5 * kSec}});
  EXPECT_EQ(vitals_.last_progress(), kStart + 2 * kSec);
}

TEST_F(VitalsTest, EventsOfAnyThreadOfAServerAreProgress) {
  job_.UseThread(kOtherThread);
  job_.AddSpans({{"request", kStart, kStart + kSec}});
  EXPECT_EQ(vitals_.last_progress(), kStart + kSec);
}

TEST_F(VitalsTest, OpenSpanIsProgressOnlyAsItBegins) {
  job_.OpenSpan("load", kStart + kSec);
  EXPECT_EQ(vitals_.last_progress(), kStart + kSec);
}

TEST_F(VitalsTest, TwoNewPlacesAreProgressOnlyWithinTwoSeconds) {
  job_.StepAt(kStart);
  job_.Runs({UserFrame("f", 1)}, kStart, kStart + kSec);
  job_.Runs({UserFrame("f", 2)}, kStart + kSec, kStart + 3 * kSec);
  EXPECT_EQ(vitals_.last_progress(), kStart);
  job_.Runs({UserFrame("f", 3)}, kStart + 3 * kSec, kStart + 5 * kSec - 1);
  EXPECT_EQ(vitals_.last_progress(), kStart + 5 * kSec - 1);
}

TEST_F(VitalsTest, LoopOverFourPlacesIsAWaitAndOverFiveIsProgress) {
  int64_t now = kStart;
  const auto loop = [&](const std::string& function, uint32_t places) {
    const probes::SampledFrame frame = UserFrame(function);
    for (uint32_t i = 0; i < 100; ++i, now += kSec)
      job_.Runs({{frame.function, 1 + i % places}}, now, now + kSec);
  };
  loop("poll", 4);
  EXPECT_EQ(vitals_.last_progress(), kStart + 4 * kSec);
  loop("work", 5);
  EXPECT_EQ(vitals_.last_progress(), now);
}

TEST_F(VitalsTest, MovingThroughAModelIsProgressAndStandingInOneIsNot) {
  const probes::SampledFrame score = UserFrame("score");
  const Stack in_model = {score, LibraryFrame("torch/nn/modules/module.py", "_call_impl")};
  for (int i = 0; i < 100; ++i)
    job_.Runs(i % 2 == 0 ? Stack{score} : in_model, kStart + i * kSec, kStart + (i + 1) * kSec);
  EXPECT_EQ(vitals_.last_progress(), kStart + 100 * kSec);
  job_.Runs(in_model, kStart + 100 * kSec, kStart + 101 * kSec);
  EXPECT_EQ(vitals_.last_progress(), kStart + 100 * kSec);
  EXPECT_TRUE(vitals_.ShouldBeMoving());
}

TEST_F(VitalsTest, MebibyteOfIoBetweenTwoLooksIsProgressAndLessIsNot) {
  constexpr uint64_t kHalf = 1 << 19;
  AddUsage(kStart + kSec, {0, 0, 8 * kHalf, 0});
  AddUsage(kStart + 2 * kSec, {0, 0, 9 * kHalf, kHalf - 1});
  EXPECT_EQ(vitals_.last_progress(), kStart);
  AddUsage(kStart + 3 * kSec, {0, 0, 10 * kHalf, 2 * kHalf - 1});
  EXPECT_EQ(vitals_.last_progress(), kStart + 3 * kSec);
}

TEST_F(VitalsTest, EndOfSideWorkIsProgress) {
  job_.StepAt(kStart);
  job_.Waits({UserFrame("save_checkpoint")}, kStart, kStart + kMinute);
  EXPECT_TRUE(vitals_.IsAtSideWork());
  EXPECT_EQ(vitals_.last_progress(), kStart);
  job_.Waits({UserFrame("rest")}, kStart + kMinute, kStart + 2 * kMinute);
  EXPECT_FALSE(vitals_.IsAtSideWork());
  EXPECT_EQ(vitals_.last_progress(), kStart + 2 * kMinute);
}

TEST_F(VitalsTest, StackThatVanishesIsAShutdownUnlessItWasTorn) {
  job_.Runs({UserFrame("train")}, kStart, kStart + kSec);
  probes::Sampling sampling;
  sampling.torn = {kMainThread};
  vitals_.AddSampling(sampling, 0);
  EXPECT_FALSE(vitals_.IsAtSideWork());
  sampling.torn = {};
  vitals_.AddSampling(sampling, 0);
  EXPECT_TRUE(vitals_.IsAtSideWork());
}

TEST_F(VitalsTest, ServerShouldMoveOnlyWhileItHasARequest) {
  job_.Waits(InSelect(), kStart, kStart + kSec);
  EXPECT_FALSE(vitals_.ShouldBeMoving());
  job_.UseThread(kOtherThread);
  job_.OpenSpan("request", kStart + kSec);
  EXPECT_TRUE(vitals_.ShouldBeMoving());
  job_.AddSpans({{"request", kStart + kSec, kStart + 2 * kSec}});
  EXPECT_FALSE(vitals_.ShouldBeMoving());
}

TEST_F(VitalsTest, TrainingJobShouldMoveWhileItWaitsForAChildButNotForRequests) {
  job_.StepAt(kStart);
  job_.Waits({UserFrame("train"), LibraryFrame("multiprocessing/connection.py", "wait"),
              LibraryFrame("selectors.py", "select")},
             kStart, kStart + kSec);
  EXPECT_TRUE(vitals_.ShouldBeMoving());
  job_.Waits(InSelect(), kStart + kSec, kStart + 2 * kSec);
  EXPECT_FALSE(vitals_.ShouldBeMoving());
}

TEST_F(VitalsTest, ProcessInACollectiveShouldMoveThoughItNeverStepped) {
  job_.Waits(InAllReduce(), kStart, kStart + kSec);
  EXPECT_TRUE(vitals_.IsInCollective());
  EXPECT_TRUE(vitals_.ShouldBeMoving());
}

TEST_F(VitalsTest, StepsBeforeTheRecordingMakeATrainingJobUnlessTheyWereAModulesCalls) {
  vitals_.AssumeSteps(StepRule::kModule);
  EXPECT_TRUE(vitals_.has_stepped());
  EXPECT_FALSE(vitals_.ShouldBeMoving());
  vitals_.AssumeSteps(StepRule::kOptimizer);
  EXPECT_TRUE(vitals_.ShouldBeMoving());
}

TEST_F(VitalsTest, SpanThatAnExceptionEndedCountsAsOpenUntilTheNextStep) {
  job_.AddSpans({{"forward", kStart, kStart + kSec, model::Event::kRaised}});
  EXPECT_TRUE(vitals_.WasInSpan());
  job_.StepAt(kStart + 2 * kSec);
  EXPECT_FALSE(vitals_.WasInSpan());
}

TEST_F(VitalsTest, InstantIsAnExceptionOnlyWithItsStack) {
  job_.AddEvent(model::EventKind::kInstant, "uncaught KeyError", kStart);
  EXPECT_FALSE(vitals_.has_exception());
  job_.AddEvent(model::EventKind::kInstant, "uncaught KeyError", kStart, /*stack=*/1);
  EXPECT_TRUE(vitals_.has_exception());
}

TEST_F(VitalsTest, RateAndDataWaitAreOfTheLastFiveSeconds) {
  int64_t now = job_.Train(kStart, 10, kSec);
  for (int i = 0; i < 50; ++i) {
    job_.AddSpans({{"enumerate(DataLoader)#next", now, now + 60 * kMs}});
    job_.StepAt(now += 100 * kMs);
  }
  const v1::ProcessActivity activity = Describe(now + 30 * kMs);
  EXPECT_DOUBLE_EQ(activity.steps_per_second(), 10);
  EXPECT_DOUBLE_EQ(activity.step_us(), 100'000);
  EXPECT_DOUBLE_EQ(activity.data_wait_share(), 0.6);
  EXPECT_EQ(activity.stalled_us(), 30'000);
}

TEST_F(VitalsTest, RateFallsToZeroAfterFiveSecondsWithoutAStep) {
  const int64_t now = job_.Train(kStart, 10, 100 * kMs);
  EXPECT_DOUBLE_EQ(Describe(now + 5 * kSec).steps_per_second(), 10);
  EXPECT_DOUBLE_EQ(Describe(now + 5 * kSec + 1).steps_per_second(), 0);
}

TEST_F(VitalsTest, RateOfLongStepsFallsToZeroAfterTwoOfThem) {
  const int64_t now = job_.Train(kStart, 10, 10 * kSec);
  EXPECT_DOUBLE_EQ(Describe(now + 20 * kSec).steps_per_second(), 0.1);
  EXPECT_DOUBLE_EQ(Describe(now + 20 * kSec + 1).steps_per_second(), 0);
}

TEST_F(VitalsTest, ActivityHasTheUsageTheOpenSpansAndTheUsersInnermostFrame) {
  AddUsage(kStart, {kSec, 100, {}, {}});
  AddUsage(kStart + 2 * kSec, {4 * kSec, 200, {}, {}});
  job_.OpenSpan("load", kStart);
  job_.Waits({UserFrame("main", 3), UserFrame("fetch", 7), LibraryFrame("queue.py", "get")}, kStart,
             kStart + kSec);
  const v1::ProcessActivity activity = Describe(kStart + 2 * kSec);
  EXPECT_DOUBLE_EQ(activity.cpu_percent(), 150);
  EXPECT_EQ(activity.resident_bytes(), 200);
  EXPECT_THAT(activity.open_spans(), testing::ElementsAre("load"));
  EXPECT_EQ(activity.frame().function(), "fetch");
  EXPECT_EQ(activity.frame().line(), 7);
}

}  // namespace
}  // namespace tracerd::flight
