#include "trace/store/block_io.h"

#include <xxhash.h>
#include <zstd.h>

#include <new>

#include "base/file.h"

namespace tracerd::store::trd {
namespace {

constexpr int kZstdLevel = 1;

uint64_t ChecksumOf(std::string_view block) {
  block.remove_prefix(sizeof(BlockHeader::checksum));
  return XXH3_64bits(block.data(), block.size());
}

}  // namespace

BlockEncoder::BlockEncoder() : zstd_(ZSTD_createCCtx(), ZSTD_freeCCtx) {}

std::string_view BlockEncoder::Encode(BlockKind kind, std::string_view head,
                                      std::string_view payload) {
  const size_t front = sizeof(BlockHeader) + head.size();
  const size_t room = ZSTD_compressBound(payload.size());
  if (buffer_.size() < front + room) buffer_.resize(front + room);
  head.copy(&buffer_[sizeof(BlockHeader)], head.size());
  const size_t stored = ZSTD_compressCCtx(zstd_.get(), &buffer_[front], room, payload.data(),
                                          payload.size(), kZstdLevel);
  if (ZSTD_isError(stored) != 0) throw std::bad_alloc();  // with that room, nothing else can fail

  const std::string_view block(buffer_.data(), front + stored);
  BlockHeader header{0, kind, static_cast<uint32_t>(head.size()), static_cast<uint32_t>(stored),
                     static_cast<uint32_t>(payload.size())};
  BytesOf(header).copy(buffer_.data(), sizeof(header));
  header.checksum = ChecksumOf(block);
  BytesOf(header).copy(buffer_.data(), sizeof(header));
  return block;
}

BlockDecoder::BlockDecoder(int fd) : fd_(fd) {}

std::optional<StoredBlock> BlockDecoder::Read(uint64_t offset) const {
  const auto header = FromBytes<BlockHeader>(ReadAt(fd_, offset, sizeof(BlockHeader)));
  if (!header || header->head_bytes > kMaxHeadBytes || header->stored_bytes > kMaxPayloadBytes ||
      header->payload_bytes > kMaxPayloadBytes) {
    return std::nullopt;
  }
  const size_t size = sizeof(BlockHeader) + header->head_bytes + header->stored_bytes;
  if (offset + size > FileSize(fd_)) return std::nullopt;
  StoredBlock block{*header, ReadAt(fd_, offset, size)};
  if (block.bytes.size() != size || ChecksumOf(block.bytes) != header->checksum) {
    return std::nullopt;
  }
  return block;
}

std::optional<std::string> BlockDecoder::Payload(const StoredBlock& block) {
  // A context takes more memory than all else of a small trace, and a job can have thousands.
  thread_local const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> zstd(ZSTD_createDCtx(),
                                                                             ZSTD_freeDCtx);
  std::string payload(block.header.payload_bytes, '\0');
  const size_t size =
      ZSTD_decompressDCtx(zstd.get(), payload.data(), payload.size(),
                          block.bytes.data() + sizeof(BlockHeader) + block.header.head_bytes,
                          block.header.stored_bytes);
  if (size != payload.size()) return std::nullopt;
  return payload;
}

}  // namespace tracerd::store::trd
