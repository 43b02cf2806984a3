#include <gmock/gmock.h>

#include <functional>
#include <random>

#include "tests/trace/test_trace.h"
#include "trace/explain/explain.h"
#include "trace/model/args.h"

namespace tracerd::explain {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

constexpr int64_t kMillisecond = 1'000'000;

// A thread that does what it is told, and is sampled at random about 100 times a second.
class Loop : public TestTrace {
 public:
  explicit Loop(uint64_t first_step = 100) : first_step_(first_step) {
    EditProcess(0).step_rule = "optimizer";
  }

  void Op(uint32_t line, double ms) {
    thread_.events.push_back({.start = now_,
                              .id = thread_.events.size() + 1,
                              .name = Intern("aten::mm"),
                              .stack = Line(line)});
    Pass(line, ms, State::kInOp);
    thread_.events.back().end = now_;
  }
  void Python(uint32_t line, double ms) { Pass(line, ms, State::kInPython); }
  // The line calls into these files, the outermost first.
  void Library(uint32_t line, std::vector<const char*> files, double ms) {
    libraries_ = std::move(files);
    Python(line, ms);
    libraries_.clear();
  }
  void Sleep(uint32_t line, double ms) { Pass(line, ms, State::kAsleep); }
  // As the kernel does, it counts the wait once that is over.
  void QueueForCore(uint32_t line, double ms) {
    Pass(line, ms, State::kQueued);
    core_wait_ += static_cast<int64_t>(ms * kMillisecond);
  }

  const Explanation& Run(int steps, const std::function<void(int)>& step) {
    for (int number = 0; number < steps; ++number) {
      Op(1, 4);
      step(number);
      Op(2, 3);
      Op(3, 3);
      thread_.events.push_back({.start = now_,
                                .end = now_,
                                .value = number + first_step_,
                                .name = Intern("optimizer"),
                                .kind = model::EventKind::kStep});
    }
    EditProcess(0).steps_from = 1;
    thread_.to = samples_.to = now_;
    AddBlock(std::move(thread_));
    AddBlock(std::move(samples_));
    return explanation_ = Explain({&trace_.emplace(Finish()), 1}, {}).value();
  }

 private:
  enum class State : uint8_t { kInOp, kInPython, kAsleep, kQueued };

  model::FrameId Line(uint32_t line) {
    return Intern(
        model::Frame{0, Intern("train.py"), Intern("main"), line, model::FrameRole::kUser});
  }

  void Pass(uint32_t line, double ms, State state) {
    const int64_t end = now_ + static_cast<int64_t>(ms * kMillisecond);
    model::FrameId stack = Line(line);
    for (const char* file : libraries_)
      stack = Intern(model::Frame{stack, Intern(file), Intern("f"), 1, model::FrameRole::kLibrary});
    const bool runs = state == State::kInOp || state == State::kInPython;
    for (; due_ <= end; due_ += pause_(random_)) {
      run_time_ += runs ? due_ - now_ : 0;
      now_ = due_;
      model::ArgsBuilder args;
      if (state == State::kAsleep) args.Add(model::Key::kWaitsFor, "sleep");
      args.Add(model::Key::kRunTime, std::exchange(run_time_, 0) / 1000);
      args.Add(model::Key::kCoreWait, std::exchange(core_wait_, 0) / 1000);
      samples_.args.push_back(args.Take());
      samples_.events.push_back(
          {.start = std::exchange(sampled_, now_),
           .end = now_,
           .value = 1,
           .name = Intern(state == State::kAsleep ? "blocked" : "running"),
           .stack = stack,
           .args = static_cast<uint32_t>(samples_.args.size() - 1),
           .kind = model::EventKind::kSample,
           .flags = state == State::kInPython ? model::Event::kHoldsGil : uint8_t{0}});
    }
    run_time_ += runs ? end - now_ : 0;
    now_ = end;
  }

  uint64_t first_step_;
  std::vector<const char*> libraries_;
  model::EventBlock thread_{NewTrack(model::TrackKind::kThread, 1), 1, 1, {}};
  model::EventBlock samples_{NewTrack(model::TrackKind::kSamples, 1), 1, 1, {}};
  std::minstd_rand random_{1};  // NOLINT(bugprone-random-generator-seed): the test must repeat
  std::uniform_int_distribution<int64_t> pause_{5 * kMillisecond, 15 * kMillisecond};
  int64_t now_ = 1;
  int64_t sampled_ = 1;
  int64_t due_ = 7 * kMillisecond;
  int64_t run_time_ = 0;
  int64_t core_wait_ = 0;
  std::optional<store::Trace> trace_;
  Explanation explanation_;
};

double Milliseconds(int64_t time) { return static_cast<double>(time) / kMillisecond; }

TEST(AccountTest, ALineFarShorterThanTheSamplesPeriodHasItsTrueCost) {
  Loop loop;
  const Explanation& explanation = loop.Run(200, [&](int) { loop.Sleep(7, 1.5); });

  ASSERT_EQ(explanation.findings.size(), 1);
  EXPECT_THAT(explanation.findings[0].text, HasSubstr("sleeping in main, train.py:7"));
  EXPECT_NEAR(Milliseconds(explanation.findings[0].cost), 300, 20);
  EXPECT_THAT(
      explanation.path.value_or(CriticalPath{}).accounts,
      testing::Contains(testing::Field(&job::Account::place, job::Place{"train.py", "", 7})));
}

TEST(AccountTest, ALineUnderATenthOfTheStepIsNoFinding) {
  Loop loop;
  EXPECT_THAT(loop.Run(200, [&](int) { loop.Python(7, 0.8); }).findings, IsEmpty());
}

TEST(AccountTest, ALibraryThatRunsAnOpNowAndThenHasItsTimeBetweenThem) {
  Loop loop;
  const Findings& findings = loop.Run(400,
                                      [&](int) {
                                        for (int i = 0; i < 80; ++i) {
                                          loop.Library(7, {"/usr/lib/python3.11/copy.py"}, 0.08);
                                          loop.Op(7, 0.002);
                                        }
                                      })
                                 .findings;

  EXPECT_THAT(findings.at(0).text, HasSubstr("computing in main, train.py:7"));
  EXPECT_NEAR(Milliseconds(findings.at(0).cost), 400 * 6.4, 400);
}

TEST(AccountTest, AnImportsSamplesStandForNoLaterGap) {
  Loop loop(/*first_step=*/0);
  const Explanation& explanation = loop.Run(50, [&](int step) {
    if (step > 0) return loop.Python(7, 20);
    loop.Library(7, {"<frozen importlib._bootstrap>", "/torch/_dynamo/convert_frame.py"}, 20);
  });

  const job::RankProfile& profile = explanation.job->profiles[0];
  ASSERT_TRUE(profile.steps[0].is_left_out);
  EXPECT_GT(profile.steps[0].causes[job::Cause::kCompile], 0);
  EXPECT_EQ(profile.causes[job::Cause::kCompile], 0);
}

TEST(AccountTest, TwoLinesInOneGapShareIt) {
  Loop loop;
  const Findings& findings = loop.Run(400,
                                      [&](int) {
                                        loop.Python(7, 4);
                                        loop.Sleep(8, 12);
                                      })
                                 .findings;

  ASSERT_EQ(findings.size(), 2);
  EXPECT_EQ(findings[0].place.line, 8);
  EXPECT_NEAR(Milliseconds(findings[0].cost), 4800, 480);
  EXPECT_THAT(findings[1].text, HasSubstr("computing in main, train.py:7"));
  EXPECT_NEAR(Milliseconds(findings[1].cost), 1600, 400);
}

TEST(AccountTest, AWaitForACoreIsNotChargedToTheLineThatItInterrupted) {
  Loop loop;
  const Explanation& explanation = loop.Run(200, [&](int step) {
    loop.Python(7, 0.1);
    if (step % 3 == 0) loop.QueueForCore(7, 70);
  });

  const Finding& first = explanation.findings.at(0);
  EXPECT_EQ(first.kind, "busy_cores");
  EXPECT_NEAR(Milliseconds(first.cost), 67 * 70, 100);
  for (const Finding& finding : explanation.findings)
    EXPECT_TRUE(finding.place.empty()) << finding.text;
  const job::RankProfile& profile = explanation.job->profiles[0];
  EXPECT_EQ(profile.causes.Sum(), profile.judged_time);
}

TEST(ComparisonTest, AJumpHasItsStepAndItsLine) {
  Loop loop;
  const Finding& first =
      loop.Run(150, [&](int step) { loop.Python(7, step >= 91 ? 8 : 0.05); }).findings.at(0);

  EXPECT_THAT(first.text, StartsWith("at step 191, steps slow down from 10."));
  EXPECT_EQ(first.place.line, 7);
  EXPECT_NEAR(Milliseconds(first.cost), 59 * 8, 20);
}

TEST(ComparisonTest, ADriftInsideAnOpHasItsLine) {
  Loop loop;
  const Findings& findings = loop.Run(150, [&](int step) { loop.Op(7, step / 15.0); }).findings;

  EXPECT_THAT(findings.at(0).text, StartsWith("steps get steadily slower"));
  EXPECT_EQ(findings.at(0).place.line, 7);
  EXPECT_NEAR(Milliseconds(findings.at(0).cost), 150 * 5, 75);
}

class FiveStepsTest : public testing::TestWithParam<int> {};

TEST_P(FiveStepsTest, TheSlowOneIsFound) {
  Loop loop;
  const Finding& first =
      loop.Run(5, [&](int step) { loop.Sleep(7, step == GetParam() ? 200 : 0); }).findings.at(0);

  EXPECT_THAT(first.text,
              StartsWith("step " + std::to_string(100 + GetParam()) + " took 210.0 ms"));
  EXPECT_EQ(first.place.line, 7);
}

INSTANTIATE_TEST_SUITE_P(Steps, FiveStepsTest, testing::Values(0, 2, 4));

}  // namespace
}  // namespace tracerd::explain
