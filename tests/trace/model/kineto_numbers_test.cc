#include "trace/model/kineto_numbers.h"

#include <gtest/gtest.h>

namespace tracerd::model::kineto {
namespace {

TEST(KinetoNumbersTest, MicrosecondsAreReadToTheNanosecond) {
  EXPECT_EQ(ParseMicroseconds("1712195495505582.988"), 1712195495505582988);
  EXPECT_EQ(ParseMicroseconds("-0.5"), -500);
  EXPECT_EQ(ParseMicroseconds("1.9999"), 2000);
  EXPECT_EQ(ParseMicroseconds("1.5e3"), 1'500'000);
  for (const char* bad : {"", "1.2.3", "1e99", "99999999999999999999", "nan"}) {
    EXPECT_EQ(ParseMicroseconds(bad), std::nullopt) << bad;
  }
}

}  // namespace
}  // namespace tracerd::model::kineto
