// Frames, checksums and compresses the blocks of store/format.h.
#pragma once

#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "trace/store/format.h"

struct ZSTD_CCtx_s;

namespace tracerd::store::trd {

template <typename Plain>
std::string_view BytesOf(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

// From the start of `bytes`.
template <typename Plain>
std::optional<Plain> FromBytes(std::string_view bytes) {
  if (bytes.size() < sizeof(Plain)) return std::nullopt;
  Plain value{};
  std::memcpy(&value, bytes.data(), sizeof(value));
  return value;
}

class BlockEncoder {
 public:
  BlockEncoder();

  // Good until the next call.
  std::string_view Encode(BlockKind kind, std::string_view head, std::string_view payload);

 private:
  std::unique_ptr<ZSTD_CCtx_s, size_t (*)(ZSTD_CCtx_s*)> zstd_;
  std::string buffer_;
};

struct StoredBlock {
  BlockHeader header;
  std::string bytes;  // all of it, as in the file

  std::string_view head() const {
    return std::string_view(bytes).substr(sizeof(header), header.head_bytes);
  }
};

class BlockDecoder {
 public:
  explicit BlockDecoder(int fd);

  // Nothing if the block is cut short or fails its checksum.
  std::optional<StoredBlock> Read(uint64_t offset) const;
  std::optional<std::string> Payload(const StoredBlock& block);

 private:
  int fd_;
};

}  // namespace tracerd::store::trd
