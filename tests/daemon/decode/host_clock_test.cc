#include "daemon/decode/host_clock.h"

#include <gtest/gtest.h>

#include "proto/clock.h"

namespace tracerd::decode {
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

TEST(StampConverterTest, NoClaimedShiftPutsAStampBeyondTheTimesThatAFileCanHold) {
  HostClock clock;
  clock.Update();
  for (const int64_t claimed : {INT64_MIN, INT64_MAX}) {
    StampConverter converter(clock, abi::ClockKind::kMonotonic, claimed, clock.epoch_offset());
    for (const uint64_t stamp : {uint64_t{1}, uint64_t{1} << 62, uint64_t{1} << 63, UINT64_MAX}) {
      EXPECT_LT(std::abs(converter.ToTime(stamp)), int64_t{1} << 62) << claimed << " " << stamp;
    }
  }
}

}  // namespace
}  // namespace tracerd::decode
