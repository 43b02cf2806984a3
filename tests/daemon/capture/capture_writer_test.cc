#include "daemon/capture/capture_writer.h"

#include "tests/trace/test_trace.h"

namespace tracerd::capture {
namespace {

store::Trace WriteOneLaunch(const DiskLimits& limits) {
  TestTrace trace;
  const auto add = [&](model::TrackKind kind, const model::Event& event) {
    trace.AddBlock({trace.NewTrack(kind, 1), event.start, event.end, {event}});
  };
  add(model::TrackKind::kStream,
      {.start = 40, .end = 90, .value = 5, .kind = model::EventKind::kKernel});
  add(model::TrackKind::kCalls,
      {.start = 20, .end = 25, .value = 5, .kind = model::EventKind::kRuntimeCall});
  add(model::TrackKind::kThread, {.start = 10, .end = 30, .id = 77});
  UniqueFd file = CreateScratchFile().value();
  CaptureWriter(UniqueFd(dup(file.get())), limits).SubmitLast(trace.TakeBatch());
  return store::Trace::Open(std::move(file), "test").value();
}

TEST(CaptureWriterTest, StoresTheLinksOfWorkThatArrivedBeforeItsLaunchAndOp) {
  store::Trace trace = WriteOneLaunch({UINT64_MAX, 0, "."});
  EXPECT_TRUE(trace.is_complete());
  EXPECT_EQ(trace.ReadLinks(0).at(0).op_id, 77U);
}

TEST(CaptureWriterTest, BelowTheFloorOfFreeDiskItTakesNoEventsAndSaysSo) {
  const store::Trace trace = WriteOneLaunch({UINT64_MAX, UINT64_MAX, "."});
  EXPECT_TRUE(trace.is_complete());
  EXPECT_EQ(trace.CountEvents(), 0U);
  EXPECT_NE(trace.info().end_reason.find("of disk is free"), std::string::npos);
}

TEST(CaptureWriterTest, FileOpensAsSoonAsTheFirstBatchIsSubmitted) {
  UniqueFd file = CreateScratchFile().value();
  CaptureWriter writer(UniqueFd(dup(file.get())), {UINT64_MAX, 0, "."});
  writer.Submit(TestTrace().TakeBatch());
  EXPECT_TRUE(store::Trace::Open(std::move(file), "test").ok());
}

}  // namespace
}  // namespace tracerd::capture
