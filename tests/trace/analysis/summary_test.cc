#include "trace/analysis/summary.h"

#include <random>

#include "base/parallel.h"
#include "tests/trace/test_trace.h"
#include "trace/model/thread_timeline.h"

namespace tracerd::analysis {
namespace {

using Times = std::map<std::string, std::pair<int64_t, int64_t>>;  // total, self

Times TimesOf(TestTrace& builder, const ForEach& for_each = OneByOne) {
  store::Trace trace = builder.Finish();
  const Summary summary = Summarize({&trace, 1}, GroupBy::kOp, {}, for_each).value();
  EXPECT_EQ(summary.events, trace.CountEvents());
  Times times;
  for (const SummaryRow& row : summary.rows) times[row.name] = {row.totals.total, row.totals.self};
  return times;
}

Times RandomTree(uint32_t seal_one_in, const ForEach& for_each = OneByOne) {
  TestTrace builder;
  model::ThreadTimeline thread(builder.NewTrack(model::TrackKind::kThread, 1));
  std::mt19937 shape(1);
  std::mt19937 seals(2);
  uint64_t depth = 0;
  thread.Begin({.start = 1, .name = builder.Intern("root")}, 0);
  for (int64_t now = 1; now < 20'000; now += shape() % 3) {
    if (depth == 0 || shape() % 2 == 0) {
      thread.Begin({.start = now, .name = builder.Intern(std::to_string(shape() % 5))}, ++depth);
    } else {
      thread.End(depth--, now);
    }
    if (seals() % seal_one_in == 0) builder.AddBlock(thread.Seal());
  }
  thread.End(0, 20'001);
  builder.AddBlock(thread.Seal());
  return TimesOf(builder, for_each);
}

TEST(SummaryTest, ReadingOnSeveralThreadsGivesTheSameTimes) {
  const ForEach at_once = [](size_t count, const auto& task) { RunInParallel(count, count, task); };
  EXPECT_EQ(RandomTree(7, at_once), RandomTree(UINT32_MAX));
}

TEST(SummaryTest, SelfTimesAddUpToTheRootWhereverBlocksEnd) {
  const Times whole = RandomTree(UINT32_MAX);
  int64_t self = 0;
  for (const auto& [name, times] : whole) self += times.second;
  EXPECT_EQ(self, 20'000);
  EXPECT_EQ(RandomTree(7), whole);
}

TEST(SummaryTest, SpanThatNeverEndsLastsAsLongAsItsProcess) {
  TestTrace builder;
  builder.EditInfo().end = 1000;
  builder.EditProcess(0).end = 500;
  model::ThreadTimeline thread(builder.NewTrack(model::TrackKind::kThread, 1));
  thread.Begin({.start = 100, .name = builder.Intern("stuck")}, 1);
  builder.AddBlock(thread.Seal());
  EXPECT_EQ(TimesOf(builder), (Times{{"stuck", {400, 400}}}));
}

TEST(SummaryTest, AsyncSpanIsNeitherParentNorChild) {
  TestTrace builder;
  model::ThreadTimeline thread(builder.NewTrack(model::TrackKind::kThread, 1));
  thread.Begin({.start = 10, .name = builder.Intern("outer")}, 1);
  thread.Begin({.start = 20, .name = builder.Intern("async"), .flags = model::Event::kAsync}, 2);
  thread.End(1, 30);
  thread.End(2, 70);
  builder.AddBlock(thread.Seal());
  EXPECT_EQ(TimesOf(builder), (Times{{"outer", {20, 20}}, {"async", {50, 50}}}));
}

}  // namespace
}  // namespace tracerd::analysis
