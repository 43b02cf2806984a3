#include <gmock/gmock.h>

#include "client/flags/capture_flags.h"
#include "client/fleet/clock_offsets.h"
#include "client/fleet/host_list.h"
#include "client/fleet/same_steps.h"

namespace tracerd::fleet {
namespace {

using testing::ElementsAre;

TEST(HostListTest, ExpandsAsSlurmDoes) {
  EXPECT_THAT(*ExpandHostList("login,gpu[08-10,7]"),
              ElementsAre("login", "gpu08", "gpu09", "gpu10", "gpu7"));
  EXPECT_THAT(*ExpandHostList("r[1-2]n[9-10].x:80"),
              ElementsAre("r1n9.x:80", "r1n10.x:80", "r2n9.x:80", "r2n10.x:80"));
  EXPECT_THAT(*ExpandHostList("a b\r\nc,\n"), ElementsAre("a", "b", "c"));
  EXPECT_THAT(*ExpandHostList("[::1]:[80-81],[::2]"), ElementsAre("[::1]:80", "[::1]:81", "[::2]"));
  EXPECT_EQ(WithPort("[::2]"), "[::2]:7461");
}

TEST(HostListTest, RefusesWhatIsMalformedOrHuge) {
  for (const char* list : {"", ",", "a[1", "a[]", "a[2-1]", "a[x]", "a]", "a:0", "a:b", "::1",
                           "unix:/x", "a[1-4000000000]", "a[1-999][1-999][1-999]"}) {
    EXPECT_TRUE(IsUsageError(ExpandHostList(list).status())) << list;
  }
}

TEST(ClockFitTest, MovesOnlyWhatIsMeasurablyOffTheMedian) {
  const std::vector<ClockOffset> offsets = {{5000, 10}, {5015, 20}, {9000, 30}};
  const std::vector<model::ClockFit> fits = FitToMedianClock(offsets, 100'000);
  const auto both = [&](size_t i) { return std::pair(fits[i].shift, *fits[i].error); };
  EXPECT_THAT(both(0), testing::Pair(0, 10 + 20 + 10 + 15));
  EXPECT_THAT(both(1), testing::Pair(0, 0));
  EXPECT_THAT(both(2), testing::Pair(-3985, 30 + 20 + 10));
}

v1::Process Rank(int rank, uint64_t steps, const char* job = "j") {
  v1::Process process;
  process.set_rank(rank);
  process.set_job(job);
  process.set_steps(steps);
  process.set_step_us(1000);
  return process;
}

TEST(CommonStepTest, IsAheadOfEveryRankOfOneJob) {
  const auto choose = [](const std::vector<v1::Process>& processes) {
    return ChooseCommonStep(processes, 5000);
  };
  EXPECT_EQ(choose({Rank(0, 0), Rank(0, 10), Rank(1, 11)}), 17U);
  EXPECT_EQ(choose({Rank(0, 10)}), 0U);
  EXPECT_EQ(choose({Rank(0, 10), Rank(1, 10, "other")}), 0U);
  EXPECT_EQ(choose({Rank(0, 10), Rank(1, 500)}), 0U);
}

}  // namespace
}  // namespace tracerd::fleet
