#pragma once

#include <gtest/gtest.h>

#include <string>

#include "trace/store/trace.h"
#include "trace/store/trace_writer.h"

namespace tracerd {

// A builder with one process, whose result is read back from a real file.
class TestTrace : public model::TraceBuilder {
 public:
  TestTrace() {
    EditInfo().start = 1;
    AddProcess({});
  }

  uint32_t NewTrack(model::TrackKind kind, int tid, uint32_t process = 0) {
    return AddTrack({process, kind, "", std::to_string(tid), "", ""});
  }

  std::string Bytes() {
    const UniqueFd file = CreateScratchFile().value();
    store::TraceWriter writer(file.get());
    EXPECT_TRUE(writer.Write(TakeBatch()).ok() && writer.Finish().ok());
    return ReadAt(file.get(), 0, writer.bytes());
  }

  static absl::StatusOr<store::Trace> Open(const std::string& bytes) {
    UniqueFd file = CreateScratchFile().value();
    WriteAll(file.get(), bytes);
    return store::Trace::Open(std::move(file), "test");
  }

  store::Trace Finish() { return Open(Bytes()).value(); }
};

}  // namespace tracerd
