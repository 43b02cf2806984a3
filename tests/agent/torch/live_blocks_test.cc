#include "agent/torch/live_blocks.h"

#include <gtest/gtest.h>

namespace tracerd::agent {
namespace {

TEST(LiveBlocksTest, HoldsTwoMillionAndThenRefusesWithoutForgettingAny) {
  static LiveBlocks blocks;  // its tables are never freed
  const auto address = [](uint64_t number) { return 0x7f0000000000 + number * 192; };
  uint64_t held = 0;
  while (blocks.Insert(address(held + 1), held + 1)) ++held;
  EXPECT_GT(held, 2'000'000U);
  EXPECT_EQ(blocks.Take(address(held + 1)), 0U);
  for (uint64_t number = 1; number <= held; number += 101) {
    ASSERT_EQ(blocks.Take(address(number)), number);
  }
}

}  // namespace
}  // namespace tracerd::agent
