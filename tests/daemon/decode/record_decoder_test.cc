#include "daemon/decode/record_decoder.h"

#include <random>

#include "daemon/decode/input_shapes.h"
#include "tests/trace/test_trace.h"
#include "trace/analysis/summary.h"
#include "trace/model/args_json.h"

namespace tracerd::decode {
namespace {

using abi::PackHead;
using abi::RecordType;

class RecordDecoderTest : public testing::Test {
 protected:
  static const HostClock& Clock() {
    static HostClock clock;
    clock.Update();
    return clock;
  }

  bool Decode(uint32_t ring, const std::vector<abi::Word>& words) {
    return decoder_.Decode({ring, ring, ""}, words);
  }

  std::vector<model::Event> Events() {
    decoder_.Finish();
    store::Trace trace = trace_.Finish();
    std::vector<model::Event> events;
    for (size_t i = 0; i < trace.blocks().size(); ++i) {
      for (const model::Event& event : trace.ReadEvents(i).events) events.push_back(event);
    }
    EXPECT_TRUE(analysis::Summarize({&trace, 1}, analysis::GroupBy::kLine).ok());
    return events;
  }

  static constexpr abi::Word kBegin = PackHead(RecordType::kBegin, 3);
  static constexpr abi::Word kEnd = PackHead(RecordType::kEnd, 3);

  TestTrace trace_;
  DictionaryCopy dictionary_;
  DecodeContext context_{
      trace_,
      0,
      kAllSources,
      false,
      IdTranslator(dictionary_, trace_),
      StampConverter(Clock(), abi::ClockKind::kMonotonic, Clock().epoch_offset(), 0),
      1};
  RecordDecoder decoder_{context_};
};

TEST_F(RecordDecoderTest, EndThatIsReadOnePassBeforeItsBeginStillMatches) {
  Decode(1, {kEnd, 30, 99});
  decoder_.MatchEndsAcrossThreads();
  Decode(0, {kBegin, 10, 99});
  decoder_.MatchEndsAcrossThreads();
  const std::vector<model::Event> events = Events();
  ASSERT_EQ(events.size(), 1U);
  EXPECT_EQ(events[0].end, 30);
  EXPECT_EQ(events[0].flags, model::Event::kAsync);
}

TEST_F(RecordDecoderTest, EndAfterAGapNeverClosesASpanFromBeforeIt) {
  Decode(0, {kBegin, 10, 99, PackHead(RecordType::kGap, 2), 500, kEnd, 600, 99});
  decoder_.MatchEndsAcrossThreads();
  const std::vector<model::Event> events = Events();
  ASSERT_EQ(events.size(), 2U);
  EXPECT_EQ(events[0].end, 10);
  EXPECT_EQ(events[0].flags, model::Event::kCut);
  EXPECT_EQ(events[1].kind, model::EventKind::kGap);
}

TEST_F(RecordDecoderTest, RecursionPastTheLimitDoesNotShortenTheCallsThatAreKept) {
  constexpr uint64_t kDepth = model::ThreadTimeline::kMaxOpenSpans + 5;
  for (uint64_t n = 1; n <= kDepth; ++n) {
    Decode(0, {PackHead(RecordType::kEnter, 3), 10 * n, abi::PackCall(7, 0)});
  }
  for (uint64_t n = kDepth; n >= 1; --n) {
    Decode(0, {PackHead(RecordType::kLeave, 2, 0, 7), 1'000'000 - 10 * n});
  }
  EXPECT_EQ(trace_.processes()[0].LostEvents(), 5U);
  for (const model::Event& call : Events()) {
    ASSERT_TRUE(call.Has(model::Event::kContinues) || call.end == 1'000'000 - call.start)
        << call.start;
  }
}

TEST_F(RecordDecoderTest, SpansThatManyThreadsLeaveOpenAreCutAtTheProcesssLimit) {
  for (uint32_t thread = 0; thread <= 64; ++thread) {
    EXPECT_FALSE(context_.has_cut_open_spans);
    for (uint64_t key = 1; key <= 4096; ++key) Decode(thread, {kBegin, key, key});
    decoder_.MatchEndsAcrossThreads();
  }
  EXPECT_TRUE(context_.has_cut_open_spans);
}

TEST_F(RecordDecoderTest, LossesOfThousandsOfThreadsShareAnEntryAndKeepTheirTotal) {
  for (int tid = 0; tid < 3000; ++tid) context_.AddLoss("full", std::to_string(tid), 2);
  EXPECT_EQ(trace_.processes()[0].losses.size(), 2049U);
  EXPECT_EQ(trace_.processes()[0].LostEvents(), 6000U);
}

TEST_F(RecordDecoderTest, UnknownKindsAreSkippedAndCountedAndLeaveTheSpanAroundThemWhole) {
  ASSERT_TRUE(Decode(0, {kBegin, 10, 99}));
  EXPECT_TRUE(Decode(0, {PackHead(static_cast<RecordType>(200), 4), kEnd, 15, 99}));
  for (const RecordType type :
       {RecordType::kStep, RecordType::kEnter, RecordType::kLeave, RecordType::kDevice}) {
    EXPECT_TRUE(Decode(0, {PackHead(type, 3, 200), 20, 1}));
  }
  ASSERT_TRUE(Decode(0, {kEnd, 30, 99}));
  EXPECT_EQ(context_.unknown_records, 5U);
  const std::vector<model::Event> events = Events();
  ASSERT_EQ(events.size(), 1U);
  EXPECT_EQ(events[0].end, 30);
  EXPECT_EQ(events[0].flags, 0);
}

TEST_F(RecordDecoderTest, WordsAppendedToKnownRecordsAreIgnored) {
  constexpr auto kRule = static_cast<uint8_t>(StepRule::kExplicit);
  ASSERT_TRUE(Decode(0, {PackHead(RecordType::kBegin, 4), 10, 99, 1234}));
  ASSERT_TRUE(Decode(0, {PackHead(RecordType::kCounter, 4), 20, 5, 1234}));
  ASSERT_TRUE(Decode(0, {PackHead(RecordType::kStep, 4, kRule), 25, 6, 1234}));
  ASSERT_TRUE(Decode(0, {PackHead(RecordType::kEnd, 4), 30, 99, 1234}));
  EXPECT_EQ(context_.unknown_records, 0U);
  const std::vector<model::Event> events = Events();
  ASSERT_EQ(events.size(), 3U);
  EXPECT_EQ(events[0].end, 30);
  EXPECT_EQ(events[1].value, 5U);
  EXPECT_EQ(events[2].value, 6U);
}

TEST_F(RecordDecoderTest, AttributesThatLieOrHaveNoSpanCostOnlyThemselves) {
  const abi::Word number = abi::PackAttribute(abi::AttributeKind::kInt, 0, 0);
  const abi::Word text = abi::PackAttribute(abi::AttributeKind::kText, 200, 0);
  ASSERT_TRUE(Decode(0, {PackHead(RecordType::kAttributes, 4), 98, number, 1, kBegin, 10, 99}));
  EXPECT_EQ(context_.unknown_records, 1U);
  EXPECT_FALSE(context_.has_cut_attributes);
  ASSERT_TRUE(
      Decode(0, {PackHead(RecordType::kAttributes, 6), 97, number, 1, text, 0, kBegin, 20, 97}));
  EXPECT_TRUE(context_.has_cut_attributes);
  EXPECT_FALSE(Decode(
      0, {PackHead(RecordType::kAttributes, 2), 96, PackHead(RecordType::kBegin, 9), 30, 96}));
  const std::vector<model::Event> events = Events();
  ASSERT_EQ(events.size(), 2U);
  EXPECT_EQ(events[0].args, 0U);
  EXPECT_NE(events[1].args, 0U);
}

TEST_F(RecordDecoderTest, StepThatOpensTheWindowIsWhereTheFirstWholeOneBegins) {
  constexpr abi::Word kStep =
      PackHead(RecordType::kStep, 3, static_cast<uint8_t>(StepRule::kExplicit));
  context_.opened = 20;
  ASSERT_TRUE(Decode(0, {kStep, 10, 0}));
  EXPECT_EQ(trace_.processes()[0].steps_from, std::nullopt);
  ASSERT_TRUE(Decode(0, {kStep, 20, 1, kStep, 30, 2}));
  EXPECT_EQ(trace_.processes()[0].steps_from, 20);
  EXPECT_EQ(Events().size(), 1U);
}

TEST_F(RecordDecoderTest, GarbageStillGivesATraceThatOpens) {
  std::mt19937_64 random(1);
  decoder_.UpdateWindow();
  int rejected = 0;
  for (int round = 0; round < 20'000; ++round) {
    std::vector<abi::Word> words(2 + random() % 12);
    for (abi::Word& word : words) word = random() >> random() % 64;
    words[0] = PackHead(static_cast<RecordType>(random() % 19), words.size() - random() % 2,
                        random(), random() >> random() % 64, random() % 16);
    if (!Decode(random() % 3, words)) ++rejected;
    decoder_.MatchEndsAcrossThreads();
  }
  EXPECT_GT(rejected, 1000);
  EXPECT_GT(Events().size(), 1000U);
}

TEST(ArgsOfInputsTest, ListsNestAndCountsThatLieAreBounded) {
  using abi::InputKind;
  const std::vector<abi::Word> words = {abi::PackInput(InputKind::kScalar),
                                        abi::PackInput(InputKind::kTensorList, 1000),
                                        abi::PackInput(InputKind::kTensor, 1),
                                        5,
                                        abi::PackInput(InputKind::kTensor, 9),
                                        2,
                                        3};
  EXPECT_EQ(model::ToJsonMembers(model::Args(ArgsOfInputs(words, {}))),
            R"("Input Dims": [[], [[5], [2, 3]]], "Input type": ["Scalar", "TensorList"])");
}

}  // namespace
}  // namespace tracerd::decode
