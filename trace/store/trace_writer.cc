#include "trace/store/trace_writer.h"

#include "base/file.h"

namespace tracerd::store {

using trd::BlockKind;

static trd::FileHeader OurHeader() {
  trd::FileHeader header{{}, trd::kMajorVersion, trd::kMinorVersion, 0};
  trd::kMagic.copy(header.magic.data(), header.magic.size());
  return header;
}

EncodedEvents EventEncoder::Encode(const model::EventBlock& block) {
  const std::string_view columns = columns_.Encode(block);  // first, as it prefetches the events
  const model::BlockInfo info = model::Describe(block);
  return {info, std::string(encoder_.Encode(BlockKind::kEvents, trd::BytesOf(info), columns))};
}

TraceWriter::TraceWriter(int fd) : fd_(fd), decoder_(fd) {
  Append(trd::BytesOf(OurHeader())).IgnoreError();  // the next write reports it
}

absl::Status TraceWriter::Append(std::string_view bytes, uint64_t max_bytes) {
  RETURN_IF_ERROR(failure_);
  if (bytes_ + bytes.size() > max_bytes) return absl::OutOfRangeError("the size limit is reached");
  if (const int error = WriteAll(fd_, bytes)) {
    return failure_ = SystemError(error, "cannot write the trace", "Free some disk space.");
  }
  bytes_ += bytes.size();
  return absl::OkStatus();
}

absl::Status TraceWriter::WriteDefinitions(const model::Batch& batch) {
  // In pieces, so that no number of strings can exceed a block.
  constexpr size_t kStringsPerBlock = 1024;
  for (std::span rest(batch.strings); !rest.empty();) {
    const auto piece = rest.first(std::min(rest.size(), kStringsPerBlock));
    RETURN_IF_ERROR(Append(encoder_.Encode(BlockKind::kStrings, {}, trd::EncodeStrings(piece))));
    rest = rest.subspan(piece.size());
  }
  const auto write_table = [&](BlockKind kind, const auto& rows) {
    const std::string_view bytes(reinterpret_cast<const char*>(rows.data()),
                                 std::span(rows).size_bytes());
    return rows.empty() ? failure_ : Append(encoder_.Encode(kind, {}, bytes));
  };
  RETURN_IF_ERROR(write_table(BlockKind::kFrames, batch.frames));
  RETURN_IF_ERROR(write_table(BlockKind::kModules, batch.modules));
  if (batch.metadata.empty()) return failure_;
  return Append(encoder_.Encode(BlockKind::kMetadata, {}, model::ToJson(batch.metadata)));
}

absl::Status TraceWriter::WriteEvents(const model::EventBlock& block, uint64_t max_bytes) {
  return WriteEvents(events_.Encode(block), max_bytes);
}

absl::Status TraceWriter::WriteEvents(const EncodedEvents& block, uint64_t max_bytes) {
  const uint64_t offset = bytes_;
  RETURN_IF_ERROR(Append(block.bytes, max_bytes));
  blocks_.push_back(block.info);
  offsets_.push_back(offset);
  return absl::OkStatus();
}

absl::Status TraceWriter::WriteLinks(size_t event_block, std::span<const model::Link> links,
                                     uint64_t max_bytes) {
  const trd::LinksHead head{event_block};
  return Append(encoder_.Encode(BlockKind::kLinks, trd::BytesOf(head), columns_.Encode(links)),
                max_bytes);
}

absl::Status TraceWriter::Write(const model::Batch& batch) {
  RETURN_IF_ERROR(WriteDefinitions(batch));
  for (const model::EventBlock& block : batch.blocks) RETURN_IF_ERROR(WriteEvents(block));
  return absl::OkStatus();
}

// The header has no checksum of its own, so the last block repeats it.
absl::Status TraceWriter::Finish() {
  return Append(encoder_.Encode(BlockKind::kEnd, trd::BytesOf(OurHeader()), {}));
}

model::EventBlock TraceWriter::ReadBack(size_t event_block) {
  const std::optional<trd::StoredBlock> stored = decoder_.Read(offsets_[event_block]);
  const std::optional<std::string> payload = stored ? decoder_.Payload(*stored) : std::nullopt;
  if (!payload) return {};
  return trd::DecodeEvents(blocks_[event_block], *payload).value_or(model::EventBlock{});
}

}  // namespace tracerd::store
