#include <random>

#include "tests/trace/test_trace.h"

namespace tracerd {
namespace {

EventBlock RandomBlock(uint32_t track, size_t rows, std::mt19937_64& random) {
  const auto any = [&]() -> uint64_t {
    constexpr std::array<uint64_t, 5> kEdges = {0, 0, 1ULL << 63, (1ULL << 63) - 1, UINT64_MAX};
    return random() % 2 == 0 ? kEdges[random() % kEdges.size()] : random() >> random() % 64;
  };
  EventBlock block{track, 0, 1, {}, {"", "\"a\": 1"}};
  for (size_t i = 0; i < rows; ++i) {
    const auto start = static_cast<int64_t>(any() >> 4) - (int64_t{1} << 59);
    block.events.push_back(
        {start, start + static_cast<int64_t>(any() >> 4), any(), any(), any(),
         static_cast<StringId>(random() % 2), 0, 0, static_cast<uint32_t>(random() % 2),
         static_cast<EventKind>(random() % kEventKinds), static_cast<uint8_t>(random())});
  }
  return block;
}

class StoreTest : public testing::Test {
 protected:
  std::string WriteBlocks(size_t count, size_t rows) {
    TestTrace trace;
    trace.Intern("name");
    const uint32_t track = trace.NewTrack(TrackKind::kOther, 1);
    std::mt19937_64 random(1);
    for (size_t i = 0; i < count; ++i)
      trace.AddBlock(written_.emplace_back(RandomBlock(track, rows, random)));
    return trace.Bytes();
  }

  // How many blocks the file gives. Each must be exactly as written.
  size_t IntactBlocks(Trace& trace) const {
    for (size_t i = 0; i < trace.blocks().size(); ++i) {
      const EventBlock read = trace.ReadEvents(i);
      EXPECT_TRUE(read.events == written_[i].events && read.args == written_[i].args);
    }
    return trace.blocks().size();
  }

  std::vector<EventBlock> written_;
};

TEST_F(StoreTest, AnyValuesComeBackExactly) {
  Trace trace = TestTrace::Open(WriteBlocks(20, 1000)).value();
  EXPECT_EQ(IntactBlocks(trace), 20U);
  EXPECT_TRUE(trace.is_complete() && trace.info().warnings.empty());
}

TEST_F(StoreTest, FileCutAtAnyByteGivesItsWholeBlocksAndAWarning) {
  const std::string bytes = WriteBlocks(3, 4);
  size_t most = 0;
  for (size_t size = 0; size < bytes.size(); ++size) {
    absl::StatusOr<Trace> trace = TestTrace::Open(bytes.substr(0, size));
    const size_t blocks = trace.ok() ? IntactBlocks(*trace) : 0;
    EXPECT_GE(blocks, std::exchange(most, blocks)) << size;
    EXPECT_TRUE(!trace.ok() || trace->info().warnings.size() == 1) << size;
  }
  EXPECT_EQ(most, 3U);
}

TEST_F(StoreTest, FlippedBitInAnyBlockIsNoticedAndGivesNoWrongValue) {
  const std::string bytes = WriteBlocks(3, 4);
  for (size_t at = sizeof(trd::FileHeader); at < bytes.size(); ++at) {
    std::string damaged = bytes;
    damaged[at] = static_cast<char>(damaged[at] ^ 1 << at % 8);
    absl::StatusOr<Trace> trace = TestTrace::Open(damaged);
    if (!trace.ok()) continue;
    IntactBlocks(*trace);
    EXPECT_FALSE(trace->is_complete()) << at;
  }
}

TEST_F(StoreTest, UnknownKindOfBlockIsSkipped) {
  std::string bytes = WriteBlocks(2, 4);
  bytes.insert(sizeof(trd::FileHeader),
               trd::BlockEncoder().Encode(trd::BlockKind{999}, "head", "payload"));
  Trace trace = TestTrace::Open(bytes).value();
  EXPECT_EQ(IntactBlocks(trace), 2U);
  EXPECT_TRUE(trace.is_complete());
}

TEST_F(StoreTest, EventThatNamesNoStringIsAnErrorNotACrash) {
  TestTrace builder;
  builder.AddBlock({builder.NewTrack(TrackKind::kThread, 1), 0, 1, {{.name = 12345}}});
  Trace trace = builder.Finish();
  EXPECT_TRUE(trace.ReadEvents(0).events.empty());
  EXPECT_TRUE(absl::IsDataLoss(trace.status()));
}

}  // namespace
}  // namespace tracerd
