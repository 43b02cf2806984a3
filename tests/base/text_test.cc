#include "base/text.h"

#include <gtest/gtest.h>

#include "trace/import/kineto_event.h"

#include "base/demangle.h"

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

TEST(DemangleTest, SymbolThatStandsForGigabytesStaysAsItIs) {
  std::string symbol = "_Z1f1A1BIS_S_E";
  EXPECT_EQ(Demangle(symbol), "f(A, B<A, A>)");
  for (const char last : std::string_view("123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")) {
    symbol.append("S0_IS").append(1, last).append("_S").append(1, last).append("_E");
  }
  EXPECT_EQ(Demangle(symbol), symbol);
}

}  // namespace
}  // namespace tracerd
