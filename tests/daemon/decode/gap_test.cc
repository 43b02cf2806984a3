// Random programs through the agent's writer, a ring that keeps filling, and the daemon's decoder.
// The result is compared with what the program really did.
#include <sys/mman.h>

#include <map>
#include <random>

#include "agent/core/region.h"
#include "agent/core/ring_writer.h"
#include "daemon/decode/record_decoder.h"
#include "tests/trace/test_trace.h"

namespace tracerd::decode {
namespace {

using abi::RecordType;

constexpr int kNames = 7;

struct TrueSpan {
  int64_t end = 0;     // 0 while it is open
  int64_t parent = 0;  // its start, which also tells spans apart
  uint32_t thread = 0;
};

struct ProgramThread {
  agent::RingWriter writer;
  std::vector<int64_t> open;
  uint64_t written = 0;
};

class GapTest : public testing::TestWithParam<int> {
 protected:
  GapTest() {
    agent::gate.region = region_;
    for (uint32_t id = 1; id < 2 * kNames; id += 2) {
      region_->dictionary[id] = abi::PackEntry(abi::EntryKind::kName, 1);
      region_->dictionary[id + 1] = 'a' + id / 2;
    }
    region_->header.dictionary_words = 2 * kNames + 1;
    dictionary_.CatchUp(RegionView(region_));
    // So few chunks that the rings are often full.
    for (auto& bits : region_->header.free_chunks) bits = 0;
    region_->header.free_chunks[0] = 0b11111;
    for (uint32_t thread = 0; thread < threads_.size(); ++thread) {
      readers_.emplace_back(RegionView(region_), thread);
      Begin(thread);
      region_->rings[thread].tid = thread;
    }
  }
  ~GapTest() override { munmap(agent::gate.region.exchange(nullptr), sizeof(abi::Region)); }

  static int NameOf(int64_t start) { return static_cast<int>(start / 10 % kNames); }

  void Begin(uint32_t index) {
    ProgramThread& thread = threads_[index];
    now_ += 10;
    truth_[now_] = {0, thread.open.empty() ? 0 : thread.open.back(), index};
    ++thread.written;
    // Of many sizes, so that a small record often fits after a large one has not.
    const uint32_t words = 3 + random_() % (random_() % 4 == 0 ? 300 : 3);
    thread.writer.Write(words, agent::IfDropped::kCounted, [&](abi::Word* record) {
      record[0] = abi::PackHead(RecordType::kBegin, words, 0, 1 + 2 * NameOf(now_));
      record[1] = now_;
      record[2] = KeyOf(index);
    });
    thread.open.push_back(now_);
  }

  // As with torch's addresses, a key is used again as soon as its span has ended.
  uint64_t KeyOf(uint32_t thread) const {
    return 1000 * (thread + 1) + threads_[thread].open.size();
  }

  void End(uint32_t index) {
    ProgramThread& thread = threads_[index];
    truth_[thread.open.back()].end = now_ += 10;
    thread.open.pop_back();
    thread.writer.Write(3, agent::IfDropped::kNotCounted, [&](abi::Word* record) {
      record[0] = abi::PackHead(RecordType::kEnd, 3);
      record[1] = now_;
      record[2] = KeyOf(index);
    });
  }

  void Drain() {
    for (RingReader& reader : readers_) {
      reader.LoadHead();
      abi::Chunk buffer;
      for (auto words = reader.CopyNext(buffer); !words.empty(); words = reader.CopyNext(buffer)) {
        ASSERT_TRUE(decoder_.Decode(reader.owner(), words));
      }
      lost_[reader.owner().tid] += reader.TakeDropped();
    }
    decoder_.MatchEndsAcrossThreads();
    if (random_() % 3 == 0) decoder_.Flush();
  }

  void RunProgram() {
    for (int step = 0; step < 8000; ++step) {
      const uint32_t index = random_() % threads_.size();
      random_() % 12 < threads_[index].open.size() ? End(index) : Begin(index);
      if (random_() % 600 == 0) Drain();
    }
    Drain();
    decoder_.Finish();
  }

  void CheckBlock(const store::Trace& trace, const model::EventBlock& block) {
    std::vector<model::Event> around;
    for (const model::Event& span : block.events) {
      if (span.kind != model::EventKind::kSpan) continue;
      const TrueSpan& truth = truth_.at(span.start);
      ASSERT_EQ(trace.tracks()[block.track].tid, std::to_string(truth.thread));
      ASSERT_EQ(trace.strings()[span.name], std::string(1, 'a' + NameOf(span.start)));
      std::erase_if(around, [&](const model::Event& outer) { return outer.end < span.start; });
      ASSERT_TRUE(around.empty() || around.back().start == truth.parent) << span.start;
      around.push_back(span);
      if (span.Has(model::Event::kContinues)) continue;
      ++stored_[truth.thread];
      if (span.Has(model::Event::kCut)) {
        ASSERT_TRUE(truth.end == 0 || span.end < truth.end) << span.start;
      } else {
        ASSERT_EQ(span.Has(model::Event::kUnfinished) ? 0 : span.end, truth.end) << span.start;
      }
    }
  }

  std::mt19937 random_{static_cast<uint32_t>(GetParam())};
  abi::Region* region_ = agent::CreateRegion().region;
  std::array<ProgramThread, 3> threads_;
  std::vector<RingReader> readers_;
  std::map<int64_t, TrueSpan> truth_;
  std::array<uint64_t, 3> lost_{};
  std::array<uint64_t, 3> stored_{};
  int64_t now_ = 0;

  TestTrace trace_;
  DictionaryCopy dictionary_;
  HostClock clock_;
  // The window has no room for the gaps' own stamps, which come from the real clock.
  DecodeContext context_{trace_,
                         0,
                         kAllSources,
                         false,
                         IdTranslator(dictionary_, trace_),
                         StampConverter(clock_, abi::ClockKind::kMonotonic, 0, 0),
                         1,
                         1'000'000};
  RecordDecoder decoder_{context_};
};

TEST_P(GapTest, EachThreadsAccountsAreExactAndNoParentDurationOrNameIsWrong) {
  RunProgram();
  store::Trace trace = trace_.Finish();
  for (size_t i = 0; i < trace.blocks().size() && !HasFailure(); ++i) {
    CheckBlock(trace, trace.ReadEvents(i));
  }
  for (size_t thread = 0; thread < threads_.size(); ++thread) {
    EXPECT_EQ(stored_[thread] + lost_[thread], threads_[thread].written);
    EXPECT_GT(std::min(stored_[thread], lost_[thread]), 0U) << "this seed proves nothing";
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, GapTest, testing::Range(0, 12));

}  // namespace
}  // namespace tracerd::decode
