#include <gtest/gtest.h>

#include "daemon/flight/detail_pacer.h"

namespace tracerd::flight {
namespace {

constexpr int64_t kMillisecond = 1'000'000;

TEST(DetailPacerTest, DetailStaysWithinTheBudgetWhateverItCosts) {
  for (const int64_t cost : {kMillisecond, 30 * kMillisecond, 900 * kMillisecond}) {
    DetailPacer pacer(0.01);
    const int64_t usual = 100 * kMillisecond;
    for (int i = 0; i < 5; ++i) pacer.Learn(100, usual + cost, usual);
    const double share =
        static_cast<double>(cost) / static_cast<double>(pacer.StepsToSkip(usual) * usual);
    EXPECT_LE(share, 0.005);
    EXPECT_GT(share, 0.0025);
  }
}

TEST(DetailPacerTest, OneSlowStepDoesNotEndTheDetail) {
  DetailPacer pacer(0.01);
  for (int i = 0; i < 4; ++i) pacer.Learn(100, 101 * kMillisecond, 100 * kMillisecond);
  const uint64_t before = pacer.StepsToSkip(100 * kMillisecond);
  pacer.Learn(100, 60'000 * kMillisecond, 100 * kMillisecond);
  EXPECT_EQ(pacer.StepsToSkip(100 * kMillisecond), before);
}

}  // namespace
}  // namespace tracerd::flight
