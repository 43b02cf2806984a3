#include <random>
#include <set>

#include "tests/trace/test_trace.h"
#include "trace/model/args.h"
#include "trace/model/block_builder.h"

namespace tracerd::store {
namespace {

model::EventBlock RandomBlock(uint32_t track, size_t rows, std::mt19937_64& random) {
  const auto any = [&]() -> uint64_t {
    constexpr std::array<uint64_t, 5> kEdges = {0, 0, 1ULL << 63, (1ULL << 63) - 1, UINT64_MAX};
    return random() % 2 == 0 ? kEdges[random() % kEdges.size()] : random() >> random() % 64;
  };
  model::EventBlock block{track, 0, 1, {}, {"", model::ArgsBuilder().Add("a", 1).Take()}};
  for (size_t i = 0; i < rows; ++i) {
    const auto start = static_cast<int64_t>(any() >> 4) - (int64_t{1} << 59);
    block.events.push_back({start, start + static_cast<int64_t>(any() >> 4), any(), any(), any(),
                            static_cast<model::StringId>(random() % 2), 0, 0,
                            static_cast<uint32_t>(random() % 2),
                            static_cast<model::EventKind>(random() % model::kEventKinds),
                            static_cast<uint8_t>(random())});
  }
  return block;
}

class StoreTest : public testing::Test {
 protected:
  std::string WriteBlocks(size_t count, size_t rows) {
    TestTrace trace;
    trace.Intern("name");
    const uint32_t track = trace.NewTrack(model::TrackKind::kOther, 1);
    std::mt19937_64 random(1);
    for (size_t i = 0; i < count; ++i)
      trace.AddBlock(written_.emplace_back(RandomBlock(track, rows, random)));
    return trace.Bytes();
  }

  // How many blocks the file gives. Each must be exactly as written.
  size_t IntactBlocks(Trace& trace) const {
    for (size_t i = 0; i < trace.blocks().size(); ++i) {
      const model::EventBlock read = trace.ReadEvents(i);
      EXPECT_TRUE(read.events == written_[i].events && read.args == written_[i].args);
    }
    return trace.blocks().size();
  }

  std::vector<model::EventBlock> written_;
};

TEST_F(StoreTest, AnyValuesComeBackExactly) {
  Trace trace = TestTrace::Open(WriteBlocks(20, 1000)).value();
  EXPECT_EQ(IntactBlocks(trace), 20U);
  EXPECT_TRUE(trace.is_complete() && trace.info().warnings.empty());
}

// Each thing that a reader can learn from the file, as a line.
std::set<std::string> FactsOf(Trace& trace) {
  std::set<std::string> facts;
  const auto add = [&](const char* table, size_t index, std::string_view value) {
    facts.insert(table + std::to_string(index) + ':' + std::string(value));
  };
  for (size_t i = 0; i < trace.strings().size(); ++i) add("string", i, trace.strings()[i]);
  for (size_t i = 0; i < trace.frames().size(); ++i)
    add("frame", i, trd::BytesOf(trace.frames()[i]));
  for (size_t i = 0; i < trace.modules().size(); ++i)
    add("module", i, trd::BytesOf(trace.modules()[i]));
  for (size_t i = 0; i < trace.tracks().size(); ++i) add("track", i, trace.tracks()[i].tid);
  trd::ColumnEncoder columns;
  for (size_t i = 0; i < trace.blocks().size(); ++i) {
    add("events", i, columns.Encode(trace.ReadEvents(i)));
    if (const std::string_view links = columns.Encode(trace.ReadLinks(i)); !links.empty())
      add("links", i, links);
  }
  EXPECT_TRUE(trace.status().ok());
  return facts;
}

// A file with every kind of block, to be damaged.
class DamageTest : public testing::Test {
 protected:
  DamageTest() {
    const UniqueFd file = CreateScratchFile().value();
    TraceWriter writer(file.get());
    TestTrace trace;
    std::mt19937_64 random(1);
    const model::StringId name = trace.Intern("name");
    trace.Intern(model::Frame{0, name, name, 7});
    trace.Intern(model::Module{0, name, name, name});
    for (int tid = 0; tid < 2; ++tid) {
      trace.AddBlock(RandomBlock(trace.NewTrack(model::TrackKind::kStream, tid), 2, random));
      EXPECT_TRUE(writer.Write(trace.TakeBatch()).ok());
      block_ends_.push_back(writer.bytes());
    }
    const std::array<model::Link, 2> links = {model::Link{.op_id = 5, .op_name = name}};
    EXPECT_TRUE(writer.WriteLinks(0, links).ok() && writer.Finish().ok());
    bytes_ = ReadAt(file.get(), 0, writer.bytes());
    Trace whole = TestTrace::Open(bytes_).value();
    facts_ = FactsOf(whole);
  }

  void Check(const std::string& damaged, size_t at) {
    absl::StatusOr<Trace> trace = TestTrace::Open(damaged);
    const bool is_in_header = at < sizeof(trd::FileHeader) && damaged.size() == bytes_.size();
    const size_t intact =
        is_in_header ? block_ends_.size()
                     : std::ranges::count_if(block_ends_, [&](size_t end) { return end <= at; });
    if (!trace.ok()) {
      EXPECT_TRUE(is_in_header || intact == 0) << at;
      EXPECT_TRUE(MessageOf(trace.status()).starts_with("test ")) << at;
      return;
    }
    EXPECT_EQ(trace->blocks().size(), intact) << at;
    EXPECT_EQ(trace->info().warnings.size(), 1U) << at;
    EXPECT_TRUE(std::ranges::includes(facts_, FactsOf(*trace))) << at;
  }

  std::string bytes_;
  std::vector<size_t> block_ends_;
  std::set<std::string> facts_;
};

TEST_F(DamageTest, FileCutAtAnyByteGivesItsWholeBlocksAndAWarningOrIsRefused) {
  for (size_t size = 0; size < bytes_.size(); ++size) Check(bytes_.substr(0, size), size);
}

TEST_F(DamageTest, AnyFlippedBitGivesTheBlocksBeforeItAndAWarningOrIsRefused) {
  for (size_t bit = 0; bit < bytes_.size() * 8; ++bit) {
    std::string damaged = bytes_;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ 1 << bit % 8);
    Check(damaged, bit / 8);
  }
}

TEST_F(StoreTest, SmallFileThatUnpacksToMillionsOfNamesIsRefused) {
  std::string bytes = WriteBlocks(1, 4);
  const std::string empty_names(size_t{5} << 20, '\0');
  bytes.insert(sizeof(trd::FileHeader),
               trd::BlockEncoder().Encode(trd::BlockKind::kStrings, {}, empty_names));
  EXPECT_TRUE(absl::IsResourceExhausted(TestTrace::Open(bytes).status()));
}

TEST(MetadataTest, NumberThatNoIntegerHoldsIsRefusedAsATime) {
  model::Metadata metadata;
  EXPECT_TRUE(
      model::Apply(model::MetadataUpdateFromJson(R"({"info": {"start": 1e3}})").value(), metadata));
  EXPECT_EQ(metadata.info.start, 1000);
  EXPECT_FALSE(model::Apply(model::MetadataUpdateFromJson(R"({"info": {"start": 1e28}})").value(),
                            metadata));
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
  builder.AddBlock({builder.NewTrack(model::TrackKind::kThread, 1), 0, 1, {{.name = 12345}}});
  Trace trace = builder.Finish();
  EXPECT_TRUE(trace.ReadEvents(0).events.empty());
  EXPECT_TRUE(absl::IsDataLoss(trace.status()));
}

TEST(BlockBuilderTest, ExtendingArgsNeverChangesThoseOfAnotherEvent) {
  model::BlockBuilder block(0);
  const uint32_t shared = block.InternArgs("a");
  const uint32_t own = block.ExtendArgs(shared, "b");
  EXPECT_EQ(block.ExtendArgs(own, "c"), own);
  EXPECT_EQ(block.args(shared), "a");
  EXPECT_EQ(block.args(own), "abc");

  // Equal arguments of open spans are one entry in the next block.
  for (const uint32_t args : {own, block.ExtendArgs(0, "abc")})
    block.events().push_back({.args = args, .flags = model::Event::kContinues});
  block.Seal();
  EXPECT_EQ(block.args(block.ExtendArgs(block.events()[1].args, "d")), "abcd");
  EXPECT_EQ(block.args(block.events()[0].args), "abc");
}

}  // namespace
}  // namespace tracerd::store
