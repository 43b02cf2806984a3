// Writes one track of finished events to a `.trd` file, a block at a time.
#pragma once

#include <optional>
#include <string_view>

#include "trace/model/block_builder.h"
#include "trace/model/trace_builder.h"
#include "trace/store/trace_writer.h"

namespace tracerd::store {

class TrackWriter {
 public:
  // The track is added with its first event.
  TrackWriter(model::TraceBuilder& builder, TraceWriter& writer, model::Track track)
      : builder_(builder), writer_(writer), track_(std::move(track)) {}

  // A thread's events must come in order of start, parents first.
  absl::Status Add(model::Event event, std::string_view args);
  absl::Status Finish();

 private:
  absl::Status Seal(model::BlockBuilder& block, int64_t to);

  model::TraceBuilder& builder_;
  TraceWriter& writer_;
  model::Track track_;
  std::optional<model::BlockBuilder> block_;
  int64_t from_ = 0;
  int64_t last_end_ = -model::kMaxTime;
};

}  // namespace tracerd::store
