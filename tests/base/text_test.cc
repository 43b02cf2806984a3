#include "base/text.h"

#include <gtest/gtest.h>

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
