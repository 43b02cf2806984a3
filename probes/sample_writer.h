// Puts one process's samples, and its use of CPU, memory and I/O, into a trace.
#pragma once

#include <map>

#include "probes/sample_runs.h"
#include "trace/model/thread_timeline.h"
#include "trace/model/trace_builder.h"

namespace tracerd::probes {

class SampleWriter {
 public:
  // `epoch_offset` turns CLOCK_MONOTONIC into the trace's time.
  SampleWriter(model::TraceBuilder& trace, uint32_t process, int64_t epoch_offset)
      : trace_(trace), process_(process), epoch_offset_(epoch_offset) {}

  void AddRun(const SampleRun& run);
  void AddUsage(int64_t time, const Usage& usage);
  void Flush();

 private:
  model::FrameId Intern(const SampledStack& stack);

  model::TraceBuilder& trace_;
  uint32_t process_;
  int64_t epoch_offset_;
  std::map<uint32_t, model::BlockBuilder> threads_;  // by tid
  absl::flat_hash_map<SampledStack, model::FrameId> stacks_;
  std::optional<model::ThreadTimeline> counters_;
  Usage last_usage_;
  int64_t last_usage_time_ = 0;
};

}  // namespace tracerd::probes
