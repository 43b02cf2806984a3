#include "agent/core/dictionary.h"

#include <gtest/gtest.h>

#include <set>
#include <thread>

namespace tracerd::agent::dictionary {
namespace {

TEST(DictionaryTest, NamesOfEveryLengthThatDifferInOneByteGetTheirOwnIds) {
  std::set<uint32_t> ids;
  size_t names = 0;
  for (size_t length = 1; length <= 40; ++length) {
    for (size_t at = 0; at < length; ++at, ++names) {
      std::string name(length, 'a');
      name[at] = 'b';
      ids.insert(InternName(name));
      EXPECT_EQ(InternCString(name.c_str()), InternName(name));
    }
  }
  EXPECT_EQ(ids.size(), names);
}

TEST(DictionaryTest, NewTextAtAnOldAddressIsANewName) {
  std::string buffer = "aten::add";
  const uint32_t add = InternCString(buffer.c_str());
  buffer.back() = 'x';
  EXPECT_NE(InternCString(buffer.c_str()), add);
}

TEST(DictionaryTest, ThreadsAgreeOnIdsWhileTheTableGrows) {
  std::array<std::vector<uint32_t>, 4> ids;
  {
    std::vector<std::jthread> threads;
    threads.reserve(ids.size());
    for (std::vector<uint32_t>& mine : ids) {
      threads.emplace_back([&mine] {
        for (int i = 0; i < 5000; ++i) mine.push_back(InternName("name " + std::to_string(i)));
      });
    }
  }
  EXPECT_EQ(std::set(ids[0].begin(), ids[0].end()).size(), 5000U);
  for (const std::vector<uint32_t>& theirs : ids) EXPECT_EQ(theirs, ids[0]);
}

}  // namespace
}  // namespace tracerd::agent::dictionary
