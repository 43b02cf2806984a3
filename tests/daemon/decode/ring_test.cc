// The agent's writer against the daemon's reader, in one address space so that TSan sees both.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <random>
#include <thread>

#include "agent/core/region.h"
#include "agent/core/ring_writer.h"
#include "daemon/decode/ring_reader.h"

namespace tracerd::decode {
namespace {

using agent::RingWriter;

class RingTest : public testing::Test {
 protected:
  RingTest() { agent::gate.region = region_; }

  static bool WriteNumber(RingWriter& writer, uint64_t number, uint32_t words = 3) {
    return writer.Write(words, agent::IfDropped::kCounted, [&](abi::Word* record) {
      record[0] = abi::PackHead(abi::RecordType::kInstant, words);
      std::fill_n(record + 1, words - 1, number);
    });
  }

  void Drain(RingReader& reader) {
    reader.LoadHead();
    dropped_ += reader.TakeDropped();
    abi::Chunk buffer;
    for (auto words = reader.CopyNext(buffer); !words.empty(); words = reader.CopyNext(buffer)) {
      for (; !words.empty(); words = words.subspan(abi::WordsOf(words[0]))) {
        if (abi::TypeOf(words[0]) == abi::RecordType::kGap) gaps_.push_back(numbers_.size());
        if (abi::TypeOf(words[0]) != abi::RecordType::kInstant) continue;
        ASSERT_EQ(words[1], words[abi::WordsOf(words[0]) - 1]) << "the record is torn";
        numbers_.push_back(words[1]);
      }
    }
  }

  size_t FreeChunks() const {
    size_t free = 0;
    for (const auto& bits : region_->header.free_chunks) free += std::popcount(bits.load());
    return free;
  }

  abi::Region* region_ = agent::CreateRegion().region;
  RingWriter writer_;
  RingReader reader_{RegionView(region_), 0};
  std::vector<uint64_t> numbers_;
  std::vector<size_t> gaps_;
  uint64_t dropped_ = 0;
};

TEST_F(RingTest, RecordsOfAnySizeArriveWholeAndInOrderWhileBeingWritten) {
  constexpr uint64_t kRecords = 200'000;
  std::thread producer([&] {
    std::mt19937 random(1);
    for (uint64_t n = 0; n < kRecords; ++n) {
      WriteNumber(writer_, n, 2 + random() % (n % 100 == 0 ? abi::kMaxRecordWords - 1 : 8));
    }
    writer_.Retire();
  });
  do {
    Drain(reader_);
  } while (!reader_.ReleaseIfRetired());
  producer.join();

  EXPECT_EQ(numbers_.size() + dropped_, kRecords);
  EXPECT_EQ(std::adjacent_find(numbers_.begin(), numbers_.end(), std::greater_equal()),
            numbers_.end());
  EXPECT_EQ(FreeChunks(), abi::kChunkCount);
}

TEST_F(RingTest, FullRingDropsTheNewestCountsThemAndMarksTheGap) {
  uint64_t written = 0;
  while (WriteNumber(writer_, written, 100)) ++written;
  EXPECT_FALSE(WriteNumber(writer_, 0, 100));
  RingWriter other_thread;
  EXPECT_TRUE(WriteNumber(other_thread, 0));

  Drain(reader_);
  EXPECT_TRUE(WriteNumber(writer_, 7));
  Drain(reader_);
  EXPECT_EQ(dropped_, 2U);
  EXPECT_EQ(gaps_, (std::vector<size_t>{written, written}));
  EXPECT_EQ(numbers_.back(), 7U);
}

TEST_F(RingTest, NewReaderGoesOnWhereTheLastOneStopped) {
  for (uint64_t n = 0; n < 5000; ++n) WriteNumber(writer_, n);
  Drain(reader_);
  WriteNumber(writer_, 5000);
  RingReader next_daemon(RegionView(region_), 0);
  Drain(next_daemon);
  EXPECT_EQ(numbers_.size(), 5001U);
}

TEST_F(RingTest, ThreadWithoutARingIsCountedUntilOneIsFreed) {
  std::vector<RingWriter> writers(abi::kMaxRings);
  for (RingWriter& writer : writers) ASSERT_TRUE(WriteNumber(writer, 1));
  EXPECT_FALSE(WriteNumber(writer_, 2));
  EXPECT_EQ(region_->header.lost[static_cast<size_t>(abi::Loss::kNoRing)], 1U);

  writers[0].Retire();
  Drain(reader_);
  ASSERT_TRUE(reader_.ReleaseIfRetired());
  EXPECT_TRUE(WriteNumber(writer_, 3));
  Drain(reader_);
  EXPECT_EQ(numbers_, (std::vector<uint64_t>{1, 3}));
  EXPECT_EQ(gaps_, std::vector<size_t>{1});
}

// Chunks and rings pass from thread to thread only through the reader, so TSan checks that too.
TEST_F(RingTest, ThreadsThatComeAndGoShareAFewChunksAndEachRecordIsReadOrCounted) {
  constexpr uint64_t kLanes = 3, kThreadsInLane = 20, kRecords = 300;
  for (auto& bits : region_->header.free_chunks) bits = 0;
  region_->header.free_chunks[0] = 0xff;
  std::atomic<uint64_t> lanes_done = 0;
  std::array<std::jthread, kLanes> lanes;
  for (uint64_t lane = 0; lane < kLanes; ++lane) {
    lanes[lane] = std::jthread([&, lane] {
      std::mt19937 random(lane);
      for (uint64_t thread = 0; thread < kThreadsInLane; ++thread) {
        RingWriter writer;
        const uint64_t first = (lane * kThreadsInLane + thread) * kRecords;
        for (uint64_t n = 0; n < kRecords; ++n) {
          if (!WriteNumber(writer, first + n, 2 + random() % 60)) std::this_thread::yield();
        }
        writer.Retire();
      }
      ++lanes_done;
    });
  }
  std::vector<RingReader> readers;
  for (bool is_last_pass = false; !is_last_pass;) {
    is_last_pass = lanes_done == kLanes;
    while (readers.size() < region_->header.rings_used)
      readers.emplace_back(RegionView(region_), readers.size());
    for (RingReader& reader : readers) {
      Drain(reader);
      reader.ReleaseIfRetired();
    }
  }

  const uint64_t without_ring = region_->header.lost[static_cast<size_t>(abi::Loss::kNoRing)];
  EXPECT_EQ(numbers_.size() + dropped_ + without_ring, kLanes * kThreadsInLane * kRecords);
  std::ranges::sort(numbers_);
  EXPECT_EQ(std::ranges::adjacent_find(numbers_), numbers_.end());
  EXPECT_EQ(FreeChunks(), 8U);
}

TEST_F(RingTest, DropsAreNotChargedToTheRingsLastThread) {
  WriteNumber(writer_, 1);
  writer_.Retire();
  Drain(reader_);
  ASSERT_TRUE(reader_.ReleaseIfRetired());
  reader_.LoadHead();
  while (WriteNumber(writer_, 2, abi::kMaxRecordWords)) {
  }
  EXPECT_EQ(reader_.TakeDropped(), 0U);
  reader_.LoadHead();
  EXPECT_EQ(reader_.TakeDropped(), 1U);
}

TEST_F(RingTest, ImpossibleHeadClosesTheRing) {
  WriteNumber(writer_, 1);
  region_->rings[0].head = UINT64_MAX;
  Drain(reader_);
  EXPECT_TRUE(reader_.is_corrupt());
  EXPECT_TRUE(numbers_.empty());
}

}  // namespace
}  // namespace tracerd::decode
