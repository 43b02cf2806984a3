// Puts one process's samples into a trace.
#pragma once

#include <map>

#include "probes/sample_runs.h"
#include "trace/model/block_builder.h"
#include "trace/model/trace_builder.h"

namespace tracerd::probes {

class SampleWriter {
 public:
  // `epoch_offset` turns CLOCK_MONOTONIC into the trace's time.
  SampleWriter(model::TraceBuilder& trace, uint32_t process, int64_t epoch_offset)
      : trace_(trace), process_(process), epoch_offset_(epoch_offset) {}

  void AddRun(const SampleRun& run);
  void Flush();

 private:
  model::FrameId Intern(const SampledStack& stack);

  model::TraceBuilder& trace_;
  uint32_t process_;
  int64_t epoch_offset_;
  std::map<uint32_t, model::BlockBuilder> threads_;  // by tid
  absl::flat_hash_map<SampledStack, model::FrameId> stacks_;
};

}  // namespace tracerd::probes
