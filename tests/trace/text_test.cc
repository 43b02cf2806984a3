#include "trace/base/text.h"

#include <gtest/gtest.h>

#include "trace/formats/kineto_event.h"

namespace tracerd {
namespace {

TEST(TextTest, ValidUtf8IsKeptAndEachBadByteIsReplaced) {
  EXPECT_EQ(ToValidUtf8("é€\U0001F525"), "é€\U0001F525");
  EXPECT_EQ(ToValidUtf8("\xc0\x80"), "\uFFFD\uFFFD");            // too long a form
  EXPECT_EQ(ToValidUtf8("\xed\xa0\x80"), "\uFFFD\uFFFD\uFFFD");  // a surrogate
  EXPECT_EQ(ToValidUtf8("a\xe2\x82"), "a\uFFFD\uFFFD");          // cut short
}

TEST(TextTest, NoControlCharacterReachesATerminal) {
  EXPECT_EQ(ForTerminal("a\x1b[0m\r\n\u009b°"), "a\\x1b[0m\\x0d\\n\\x9b°");
}

TEST(TextTest, MicrosecondsAreReadToTheNanosecond) {
  using kineto::ParseMicroseconds;
  EXPECT_EQ(ParseMicroseconds("1712195495505582.988"), 1712195495505582988);
  EXPECT_EQ(ParseMicroseconds("-0.5"), -500);
  EXPECT_EQ(ParseMicroseconds("1.9999"), 2000);
  EXPECT_EQ(ParseMicroseconds("1.5e3"), 1'500'000);
  for (const char* bad : {"", "1.2.3", "1e99", "99999999999999999999", "nan"}) {
    EXPECT_EQ(ParseMicroseconds(bad), std::nullopt) << bad;
  }
}

}  // namespace
}  // namespace tracerd
