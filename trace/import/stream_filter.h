// Writes an imported track, but for device work whose times cannot be true. A stream runs its work
// in order, so none can end long after what was launched behind it.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "trace/store/track_writer.h"

namespace tracerd::importer {

class StreamFilter {
 public:
  // `written` grows to hold each event that is kept.
  StreamFilter(model::TraceBuilder& builder, store::TraceWriter& writer, model::Track track,
               model::Interval& written)
      : track_(builder, writer, std::move(track)), written_(written) {}

  // In order of start.
  absl::Status Add(const model::Event& event, std::string_view args) {
    if (!model::IsDeviceWork(event.kind)) return Write(event, args);
    // The branches of one CUDA graph share a correlation id, and do run side by side.
    if (held_ && held_->value != event.value && held_->end - kFarOverlap > event.end &&
        !held_->Has(model::Event::kUnfinished)) {
      ++set_aside_;
    } else if (held_) {
      RETURN_IF_ERROR(Write(*held_, held_args_));
    }
    held_ = event;
    held_args_ = args;
    return absl::OkStatus();
  }

  absl::Status Finish() {
    if (held_) RETURN_IF_ERROR(Write(*held_, held_args_));
    return track_.Finish();
  }

  uint64_t set_aside() const { return set_aside_; }

 private:
  static constexpr int64_t kFarOverlap = 5'000'000;

  absl::Status Write(const model::Event& event, std::string_view args) {
    written_ = {std::min(written_.start, event.start), std::max(written_.end, event.end)};
    return track_.Add(event, args);
  }

  store::TrackWriter track_;
  model::Interval& written_;
  std::optional<model::Event> held_;
  std::string held_args_;
  uint64_t set_aside_ = 0;
};

}  // namespace tracerd::importer
