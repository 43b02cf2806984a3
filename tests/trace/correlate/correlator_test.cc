#include "trace/correlate/correlator.h"

#include <random>

#include "tests/trace/test_trace.h"
#include "trace/model/thread_timeline.h"

namespace tracerd::correlate {
namespace {

constexpr int64_t kHour = 3'600'000'000'000;

class CorrelatorTest : public testing::Test {
 protected:
  void AddOp(int tid, uint64_t id, int64_t start, int64_t end, uint8_t flags = 0) {
    Add(model::TrackKind::kThread, tid, {.start = start, .end = end, .id = id, .flags = flags});
  }

  void AddLaunch(int tid, uint64_t correlation, int64_t start, uint64_t link = 0,
                 uint32_t process = 0) {
    Add(model::TrackKind::kCalls, tid,
        {.start = start,
         .end = start + 1,
         .value = correlation,
         .link = link,
         .kind = model::EventKind::kRuntimeCall},
        process);
  }

  void Add(model::TrackKind kind, int tid, const model::Event& event, uint32_t process = 0) {
    builder_.AddBlock({builder_.NewTrack(kind, tid, process), event.start, event.end, {event}});
  }

  void AddKernel(uint64_t correlation, int64_t start) {
    kernels_.events.push_back(
        {.start = start, .end = start, .value = correlation, .kind = model::EventKind::kKernel});
  }

  // For each kernel, its op's id, or 0.
  std::vector<uint64_t> Owners() {
    kernels_.track = builder_.NewTrack(model::TrackKind::kStream, 7);
    store::Trace trace = builder_.Finish();
    std::vector<model::Link> links;
    Correlator(trace).Complete(kernels_, links);
    std::vector<uint64_t> owners;
    owners.reserve(links.size());
    for (const model::Link& link : links) owners.push_back(link.op_id);
    return owners;
  }

  TestTrace builder_;
  model::EventBlock kernels_;
};

using Ids = std::vector<uint64_t>;

TEST_F(CorrelatorTest, ExplicitLinkIsLookedUpAmongHostSpansOnly) {
  AddLaunch(60, 10, 12, /*link=*/9);
  AddLaunch(50, 9, 12, /*link=*/7);
  AddOp(1, 7, 10, 30);
  AddOp(2, 9, 10, 30);
  AddKernel(9, 40);
  AddKernel(10, 40);
  EXPECT_EQ(Owners(), (Ids{7, 9}));
}

TEST_F(CorrelatorTest, ExplicitLinkWinsOverContainmentEvenIfItMatchesNothing) {
  AddOp(1, 1, 10, 30);
  AddOp(2, 2, 10, 30);
  AddOp(3, 3, 10, 30, model::Event::kAsync);
  for (const uint64_t link : {2, 3, 404}) {
    AddLaunch(1, link, 12, link);
    AddKernel(link, 40);
  }
  EXPECT_EQ(Owners(), (Ids{2, 0, 0}));
}

TEST_F(CorrelatorTest, ReusedIdGoesToTheNearestLaunchAndNeverToADistantOne) {
  AddOp(1, 1, 10, 30);
  AddLaunch(1, 5, 12);
  AddOp(2, 2, kHour, kHour + 20);
  AddLaunch(2, 5, kHour + 2);
  for (const int64_t round : {0, 1, 2}) AddKernel(5, round * kHour + 40);
  EXPECT_EQ(Owners(), (Ids{1, 2, 0}));
}

TEST_F(CorrelatorTest, AnotherProcessesLaunchIsNotOurs) {
  AddOp(1, 1, 10, 30);
  AddLaunch(1, 5, 12, 0, builder_.AddProcess({}));
  AddKernel(5, 40);
  EXPECT_EQ(Owners(), Ids{0});
}

TEST_F(CorrelatorTest, RandomNestingAcrossManyBlocksGivesTheInnermostOpenOp) {
  std::mt19937 random(1);
  Ids expected;
  uint64_t last_id = 0;
  for (int tid = 1; tid <= 3; ++tid) {
    model::ThreadTimeline thread(builder_.NewTrack(model::TrackKind::kThread, tid));
    Ids open;
    for (int64_t now = 10; now < 30'000; now += 10) {
      const uint32_t action = random() % 3;
      if (action == 0) {
        open.push_back(++last_id);
        thread.Begin({.start = now, .id = last_id}, last_id);
      } else if (action == 1 && !open.empty()) {
        thread.End(open.back(), now);
        open.pop_back();
      } else {
        expected.push_back(open.empty() ? 0 : open.back());
        AddLaunch(tid, expected.size(), now);
        AddKernel(expected.size(), now + random() % 100'000);
      }
      if (random() % 20 == 0 && thread.HasNews()) builder_.AddBlock(thread.Seal());
    }
    if (thread.HasNews()) builder_.AddBlock(thread.Seal());
  }
  EXPECT_EQ(Owners(), expected);
}

}  // namespace
}  // namespace tracerd::correlate
