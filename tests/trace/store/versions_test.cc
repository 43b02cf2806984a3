#include <random>

#include "tests/trace/test_trace.h"
#include "trace/model/args.h"
#include "trace/store/args_column.h"
#include "trace/store/version1.h"

namespace tracerd::store {
namespace {

std::string TraceWithArgs(const std::string& args) {
  TestTrace trace;
  const uint32_t track = trace.NewTrack(model::TrackKind::kCounters, 1);
  trace.AddBlock({track, 1, 2, {{.start = 1, .end = 2, .args = 1}}, {"", args}});
  return trace.Bytes();
}

absl::StatusOr<std::string> AsVersion1(const std::string& bytes) {
  const UniqueFd file = CreateScratchFile().value();
  WriteAll(file.get(), bytes);
  EXPECT_TRUE(IsNewerThanVersion1(file.get()));
  std::string converted;
  RETURN_IF_ERROR(WriteAsVersion1(file.get(), [&](std::string_view piece) {
    converted += piece;
    return absl::OkStatus();
  }));
  return converted;
}

std::string SomeArgs() {
  return model::ArgsBuilder().Add(model::Key::kStream, 7).Add("share", 0.5).Take();
}

TEST(VersionsTest, Version1HasTheSameEventsAndNoNewKindOfTrack) {
  Trace old = TestTrace::Open(AsVersion1(TraceWithArgs(SomeArgs())).value()).value();
  EXPECT_FALSE(IsNewerThanVersion1(old.fd()));
  EXPECT_TRUE(old.is_complete() && old.info().warnings.empty());
  EXPECT_EQ(old.tracks()[0].kind, model::TrackKind::kThread);
  const model::EventBlock block = old.ReadEvents(0);
  ASSERT_EQ(block.events.size(), 1U);
  EXPECT_EQ(block.args[block.events[0].args], SomeArgs());
}

TEST(VersionsTest, AFileThatIsCutShortIsStillSoInVersion1) {
  std::string bytes = TraceWithArgs(SomeArgs());
  bytes.pop_back();
  const Trace old = TestTrace::Open(AsVersion1(bytes).value()).value();
  EXPECT_FALSE(old.is_complete());
  EXPECT_EQ(old.CountEvents(), 1U);
}

TEST(VersionsTest, DamagedArgumentsMakeTheirBlockUnreadableInEitherVersion) {
  std::string bytes = TraceWithArgs(SomeArgs().substr(0, SomeArgs().size() - 1));
  EXPECT_TRUE(absl::IsDataLoss(AsVersion1(bytes).status()));
  for (const int version : {1, 2}) {
    bytes[offsetof(trd::FileHeader, major)] = static_cast<char>(version);
    Trace trace = TestTrace::Open(bytes).value();
    EXPECT_TRUE(trace.ReadEvents(0).events.empty());
    EXPECT_TRUE(absl::IsDataLoss(trace.status()));
  }
}

TEST(ArgsColumnTest, IdsOfAnySizeAndOrderComeBack) {
  std::mt19937_64 random(1);
  std::vector<std::string> written;
  for (int i = 0; i < 5000; ++i) {
    model::ArgsBuilder args;
    args.Add("text", std::string(random() % 200, 'x'));
    for (const model::Key key : {model::Key::kExternalId, model::Key::kPythonId})
      args.Add(key, static_cast<int64_t>(random()) >> random() % 64);
    // Damaged ones too must come back as they were, for the reader to refuse.
    written.push_back(args.Take());
    if (i % 7 == 0) written.back()[random() % written.back().size()] = static_cast<char>(random());
  }
  constexpr size_t kHeaderBytes = 5;
  const std::string column = trd::EncodeArgsColumn(trd::kArgsColumn, written).substr(kHeaderBytes);
  std::vector<std::string> read;
  ASSERT_TRUE(trd::DecodeArgsColumn(trd::kArgsColumn, column, read));
  EXPECT_EQ(read, written);
}

TEST(ArgsColumnTest, IdsThatCountUpTakeNextToNoRoom) {
  std::vector<std::string> written(model::kBlockEvents);
  for (size_t i = 0; i < written.size(); ++i)
    written[i] = model::ArgsBuilder().Add(model::Key::kExternalId, 1'000'000 + i).Take();
  const std::string column = trd::EncodeArgsColumn(trd::kArgsColumn, written);
  EXPECT_LT(trd::BlockEncoder().Encode(trd::BlockKind::kEvents, {}, column).size(), 200U);
}

}  // namespace
}  // namespace tracerd::store
