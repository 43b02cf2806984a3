#include "client/flags/capture_flags.h"
#include "client/flags/selector_flags.h"

#include <gmock/gmock.h>

namespace tracerd::flags {
namespace {

using testing::ElementsAre;

TEST(ToRequestTest, UnitsListsAndImpliedSourcesAreResolved) {
  CaptureFlags flags;
  flags.record = "shapes, gpu";
  flags.delay = "1.5";
  flags.duration = "2m";
  flags.max_size = "20MB";
  const v1::StartCaptureRequest request = ToRequest(flags).value();
  EXPECT_THAT(request.sources(), ElementsAre("spans", "ops", "shapes", "gpu"));
  EXPECT_EQ(request.delay_us(), 1'500'000U);
  EXPECT_EQ(request.duration_us(), 120'000'000U);
  EXPECT_EQ(request.max_bytes(), 20'000'000U);
}

TEST(ToSelectorTest, RangesOfRanksAreExpanded) {
  SelectorFlags flags;
  flags.ranks = "0,4-6";
  EXPECT_THAT(ToSelector(flags).value().ranks(), ElementsAre(0, 4, 5, 6));
}

TEST(ToRequestTest, NoTypoBecomesNoLimit) {
  for (const char* bad : {"0", "-5s", "5 fortnights", "1e3", ".", "0.0000001"}) {
    CaptureFlags flags;
    flags.duration = bad;
    EXPECT_TRUE(IsUsageError(ToRequest(flags).status())) << bad;
  }
}

}  // namespace
}  // namespace tracerd::flags
