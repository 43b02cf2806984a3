// Puts a probe's readings of one process or device into a trace.
#pragma once

#include <optional>

#include "trace/model/block_builder.h"
#include "trace/model/probe_counters.h"
#include "trace/model/trace_builder.h"

namespace tracerd::probes {

class CounterWriter {
 public:
  // The track is added with its first reading.
  CounterWriter(model::TraceBuilder& trace, model::Track track)
      : trace_(trace), track_(std::move(track)) {}

  // In order of time. A counter's first reading declares its unit and its role.
  void Add(const model::ProbeCounter& counter, int64_t time, double value);
  void AddInstant(std::string_view name, int64_t time, std::string_view args);
  void Flush();

 private:
  model::BlockBuilder& Block() {
    return block_ ? *block_ : block_.emplace(trace_.AddTrack(track_));
  }

  model::TraceBuilder& trace_;
  model::Track track_;
  std::optional<model::BlockBuilder> block_;
};

}  // namespace tracerd::probes
