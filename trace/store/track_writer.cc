#include "trace/store/track_writer.h"

#include <algorithm>

namespace tracerd::store {

absl::Status TrackWriter::Add(model::Event event, std::string_view args) {
  if (!block_) {
    block_.emplace(builder_.AddTrack(track_));
    from_ = event.start;
  }
  model::BlockBuilder& block = *block_;
  if (block.IsFull()) RETURN_IF_ERROR(Seal(block, event.start));
  event.args = block.InternArgs(args);
  block.events().push_back(event);
  last_end_ = std::max(last_end_, event.end);
  return absl::OkStatus();
}

absl::Status TrackWriter::Finish() { return block_ ? Seal(*block_, last_end_) : absl::OkStatus(); }

absl::Status TrackWriter::Seal(model::BlockBuilder& block, int64_t to) {
  if (track_.kind == model::TrackKind::kThread) {
    size_t carried = 0;
    for (model::Event& event : block.events()) {
      const bool continues =
          model::IsThreadSpan(event.kind) && event.end > to && ++carried <= trd::kMaxRows / 2;
      event.flags =
          (event.flags & ~model::Event::kContinues) | (continues ? model::Event::kContinues : 0);
    }
    builder_.AddBlock(block.Seal(std::exchange(from_, to), to));
  } else {
    builder_.AddBlock(block.Seal());
  }
  return writer_.Write(builder_.TakeBatch());
}

}  // namespace tracerd::store
