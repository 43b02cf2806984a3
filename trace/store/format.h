// The `.trd` file. Integers are little-endian.
//
//   FileHeader | BlockHeader head payload | BlockHeader head payload | ...
//
// Blocks are only appended, and refer only to earlier ones, so a file is readable up to its last
// whole block. `head` is stored as it is, for the index; `payload` is one zstd frame.
//
//   kind       head           payload
//   kStrings   -              (varint length, bytes)...; they take the next ids, from 1
//   kFrames    -              Frame...; likewise
//   kModules   -              Module...; likewise
//   kMetadata  -              MetadataUpdate as JSON
//   kEvents    BlockInfo      columns (store/columns.h)
//   kLinks     LinksHead      columns, one row for each event of the block that it names
//   kEnd       [FileHeader]   nothing; without it the writer did not finish
//
// A reader skips kinds of block, columns, JSON keys, keys of arguments and trailing bytes of a head
// that it does not know. Adding those raises the minor version; any other change raises the major
// one. Every major version stays readable:
//
//   1   An event's arguments are the members of a JSON object (model/args_json.h).
//   2   They are typed values (model/args.h), and a track can be of kind kCounters.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

namespace tracerd::store::trd {

inline constexpr std::string_view kMagic = "\x89TRD\r\n\x1a\n";
inline constexpr uint16_t kMajorVersion = 2;
inline constexpr uint16_t kMinorVersion = 0;
inline constexpr uint16_t kOldestVersion = 1;

inline constexpr uint32_t kMaxHeadBytes = 4096;
inline constexpr uint32_t kMaxPayloadBytes = 256U << 20;
inline constexpr uint32_t kMaxRows = 1U << 20;

struct FileHeader {
  std::array<char, 8> magic;
  uint16_t major;
  uint16_t minor;
  uint32_t reserved;
};

enum class BlockKind : uint32_t {
  kStrings = 1,
  kFrames,
  kMetadata,
  kEvents,
  kLinks,
  kEnd,
  kModules
};

struct BlockHeader {
  uint64_t checksum;  // XXH3 of everything after this field, to the end of the payload
  BlockKind kind;
  uint32_t head_bytes;
  uint32_t stored_bytes;
  uint32_t payload_bytes;  // once decompressed
};

struct LinksHead {
  uint64_t event_block;  // counted from 0 among the kEvents blocks
};

static_assert(std::endian::native == std::endian::little);
static_assert(sizeof(FileHeader) == 16 && sizeof(BlockHeader) == 24);

}  // namespace tracerd::store::trd
