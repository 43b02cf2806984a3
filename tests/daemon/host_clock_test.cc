#include "daemon/host_clock.h"

#include <gtest/gtest.h>

#include "proto/clock.h"

namespace tracerd {
namespace {

TEST(HostClockTest, FollowsAChangeOfRateAndExtrapolatesAtBothEnds) {
  HostClock clock;
  clock.AddSample({1000, 500});
  clock.AddSample({3000, 1500});
  clock.AddSample({5000, 3500});
  const auto at = [&](uint64_t tsc) { return clock.SegmentFor(tsc).At(tsc); };
  EXPECT_EQ(at(600), 300);
  EXPECT_EQ(at(2000), 1000);
  EXPECT_EQ(at(3000), 1500);
  EXPECT_EQ(at(4000), 2500);
  EXPECT_EQ(at(6000), 4500);
}

TEST(StampConverterTest, UndoesATimeNamespacesShift) {
  constexpr int64_t kShift = 86'400'000'000'000;
  HostClock clock;
  clock.Update();
  const int64_t now = abi::ReadClockNs(CLOCK_MONOTONIC);
  StampConverter converter(clock, abi::ClockKind::kMonotonic, clock.epoch_offset() - kShift, 7);
  EXPECT_EQ(converter.ToTime(now + kShift), now + 7);
}

}  // namespace
}  // namespace tracerd
