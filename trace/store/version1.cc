#include "trace/store/version1.h"

#include "trace/model/args_json.h"
#include "trace/model/metadata.h"
#include "trace/store/args_column.h"
#include "trace/store/block_io.h"
#include "trace/store/columns.h"

namespace tracerd::store {
namespace {

using trd::BlockKind;

constexpr uint16_t kLastMinorVersion = 3;
constexpr size_t kTailPieceBytes = size_t{1} << 20;

class Converter {
 public:
  explicit Converter(int fd) : fd_(fd), decoder_(fd) {
    trd::kMagic.copy(header_.magic.data(), header_.magic.size());
  }

  absl::Status Run(const ByteSink& sink) {
    RETURN_IF_ERROR(sink(trd::BytesOf(header_)));
    uint64_t offset = sizeof(header_);
    while (const std::optional<trd::StoredBlock> block = decoder_.Read(offset)) {
      const std::optional<std::string_view> converted = Convert(*block);
      if (!converted) {
        return absl::DataLossError(
            "the trace cannot be converted to format version 1. Fetch it with a newer client.");
      }
      RETURN_IF_ERROR(sink(*converted));
      offset += block->bytes.size();
    }
    // So that the reader too says where the file is cut short or damaged.
    for (std::string tail; !(tail = ReadAt(fd_, offset, kTailPieceBytes)).empty();) {
      RETURN_IF_ERROR(sink(tail));
      offset += tail.size();
    }
    return absl::OkStatus();
  }

 private:
  // Good until the next call.
  std::optional<std::string_view> Convert(const trd::StoredBlock& block) {
    switch (block.header.kind) {
      case BlockKind::kEvents:
        return ConvertEvents(block);
      case BlockKind::kMetadata:
        return ConvertMetadata(block);
      case BlockKind::kEnd:
        return encoder_.Encode(BlockKind::kEnd, trd::BytesOf(header_), {});
      default:
        return block.bytes;
    }
  }

  std::optional<std::string_view> ConvertEvents(const trd::StoredBlock& stored) {
    const auto info = trd::FromBytes<model::BlockInfo>(stored.head());
    const std::optional<std::string> payload = decoder_.Payload(stored);
    if (!info || info->rows > trd::kMaxRows || !payload) return std::nullopt;
    std::optional<model::EventBlock> block = trd::DecodeEvents(*info, *payload);
    if (!block) return std::nullopt;
    if (block->args.size() == 1) return stored.bytes;
    for (std::string& args : block->args) {
      if (!model::Args(args).IsValid()) return std::nullopt;
      args = model::ToJsonMembers(model::Args(args));
    }
    const std::vector<std::string> json = std::exchange(block->args, {""});
    const std::string columns =
        std::string(columns_.Encode(*block)) +
        trd::EncodeArgsColumn(trd::kPlainArgsColumn, std::span(json).subspan(1));
    if (columns.size() > trd::kMaxPayloadBytes) return std::nullopt;
    return encoder_.Encode(BlockKind::kEvents, stored.head(), columns);
  }

  // Version 1 keeps what a probe read on a thread of its own.
  std::optional<std::string_view> ConvertMetadata(const trd::StoredBlock& stored) {
    const std::optional<std::string> payload = decoder_.Payload(stored);
    auto update = payload ? model::MetadataUpdateFromJson(*payload) : std::nullopt;
    if (!update) return std::nullopt;
    bool has_changed = false;
    for (model::Track& track : update->tracks) {
      if (track.kind != model::TrackKind::kCounters) continue;
      track.kind = model::TrackKind::kThread;
      has_changed = true;
    }
    if (!has_changed) return stored.bytes;
    return encoder_.Encode(BlockKind::kMetadata, stored.head(), model::ToJson(*update));
  }

  int fd_;
  trd::FileHeader header_{{}, 1, kLastMinorVersion, 0};
  trd::BlockDecoder decoder_;
  trd::BlockEncoder encoder_;
  trd::ColumnEncoder columns_;
};

}  // namespace

bool IsNewerThanVersion1(int fd) {
  const std::string bytes = ReadAt(fd, 0, sizeof(trd::FileHeader));
  const auto header = trd::FromBytes<trd::FileHeader>(bytes);
  return header && bytes.starts_with(trd::kMagic) && header->major > 1 &&
         header->major <= trd::kMajorVersion;
}

absl::Status WriteAsVersion1(int fd, const ByteSink& sink) { return Converter(fd).Run(sink); }

}  // namespace tracerd::store
