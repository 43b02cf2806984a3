// A snapshot's answers must not depend on when its few samples fall.
#include <gmock/gmock.h>

#include "tests/trace/explain/test_snapshot.h"
#include "trace/explain/explain.h"

namespace tracerd::explain {
namespace {

constexpr uint32_t kSlowLine = 20;

std::string Texts(const Findings& findings) {
  std::string texts;
  for (const Finding& finding : findings) texts += finding.text + "\n";
  return texts;
}

class FewSamplesTest : public testing::TestWithParam<uint32_t> {
 protected:
  Findings Find() {
    trace_ = job_.Finish();
    explanation_ = Explain({&*trace_, 1}, {}).value();
    return explanation_.findings;
  }

  void RunModel(model::FrameId caller, int64_t ms) {
    for (int64_t i = 0; i < ms; ++i) job_.RunOp(job_.Line(i % 4 == 0 ? 41 : 40, "forward", caller));
  }

  void Train() {
    RunModel(job_.Line(10), 4);
    for (int i = 0; i < 5; ++i) job_.RunOp(job_.Line(11));
  }

  // As in `sum(model(each) for each in batches)`.
  void Evaluate() {
    RunModel(job_.Line(50, "<genexpr>", job_.Line(50, "evaluate", job_.Line(kSlowLine))), 110);
  }

  TestSnapshot job_{GetParam()};
  std::optional<store::Trace> trace_;
  Explanation explanation_;
};

TEST_P(FewSamplesTest, TheyNameALateRanksLine) {
  job_.AddProcess({});
  for (const int32_t rank : {0, 1}) {
    job_.EditProcess(rank).rank = rank;
    job_.EditProcess(rank).world_size = 2;
    job_.AddLoop(rank, 1000, [&](uint64_t) {
      for (uint32_t line = 1; line <= 6; ++line) job_.Run(job_.Line(line), 2);
      if (rank == 1) job_.Run(job_.Line(kSlowLine), 4);
      job_.Run(job_.Line(30), rank == 1 ? 1 : 5, "gloo:all_reduce");
    });
  }
  const Findings findings = Find();

  ASSERT_FALSE(findings.empty());
  EXPECT_THAT(findings[0].text, testing::StartsWith("rank 1 reaches all_reduce 4.0"));
  EXPECT_EQ(findings[0].place.line, kSlowLine) << findings[0].text;
}

TEST_P(FewSamplesTest, TheyNameTheCallThatOnlySlowStepsMakeAndNoOtherLine) {
  job_.AddLoop(0, 300, [&](uint64_t step) {
    Train();
    if (step % 10 == 5) Evaluate();
  });
  const Findings findings = Find();

  ASSERT_EQ(findings.size(), 1U) << Texts(findings);
  EXPECT_EQ(findings[0].place.line, kSlowLine) << findings[0].text;
  EXPECT_NEAR(static_cast<double>(findings[0].cost), 30 * 110e6, 3 * 110e6);
}

TEST_P(FewSamplesTest, AStallOfItsOwnIsNotPutDownToThatCall) {
  job_.AddLoop(0, 300, [&](uint64_t step) {
    Train();
    if (step % 10 == 5) Evaluate();
    if (step == 152) job_.Run(job_.Line(21), 600);
  });
  const Findings findings = Find();

  EXPECT_THAT(findings, testing::Contains(testing::Truly([](const Finding& finding) {
                return finding.place.line == 21 && finding.cost < 700e6;
              })))
      << Texts(findings);
}

TEST_P(FewSamplesTest, ALineThatOnlyOneSawIsNoSureFinding) {
  bool has_run = false;
  job_.AddLoop(0, 40, [&](uint64_t step) {
    for (int i = 0; i < 9; ++i) {
      const bool runs = step > 12 && job_.IsSampleDue() && !std::exchange(has_run, true);
      runs ? job_.Run(job_.Line(kSlowLine), 1) : job_.RunOp(job_.Line(10));
    }
  });

  for (const Finding& finding : Find())
    EXPECT_TRUE(finding.place.line != kSlowLine || !finding.doubt.empty()) << finding.text;
}

INSTANTIATE_TEST_SUITE_P(Seeds, FewSamplesTest, testing::Range(1U, 21U));

}  // namespace
}  // namespace tracerd::explain
