#include "daemon/agents/mapped_region.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include <algorithm>

#include "base/file.h"
#include "trace/store/block_io.h"

namespace tracerd::agents {
namespace {

// The header of version 3.0 does not say.
constexpr abi::Geometry kFirstGeometry = {.rings = {4096, 1024, 192},
                                          .dictionary = {200'704, 1'048'576, 8},
                                          .chunks = {8'589'312, 2048, 16'384},
                                          .free_chunks = {640, 32, 8}};

template <typename Field>
Field ReadField(int memfd, size_t offset) {
  return store::trd::FromBytes<Field>(ReadAt(memfd, offset, sizeof(Field))).value_or(Field{});
}

// How many bytes hold the header and the parts. Parts that overlap harm only their own agent, as
// the daemon trusts nothing that is in them.
absl::StatusOr<uint64_t> CheckGeometry(const abi::Geometry& untrusted) {
  const auto& [rings, dictionary, chunks, free_chunks] = untrusted;
  bool is_sound = rings.item_bytes >= sizeof(abi::RingControl) &&
                  rings.item_bytes % alignof(abi::RingControl) == 0 &&
                  dictionary.item_bytes == sizeof(abi::Word) &&
                  chunks.item_bytes == sizeof(abi::Chunk) &&
                  free_chunks.item_bytes == sizeof(abi::Word) &&
                  uint64_t{free_chunks.count} * 64 >= chunks.count;
  bool is_accepted = rings.count <= abi::kRingsAccepted &&
                     dictionary.count <= abi::kDictionaryWordsAccepted &&
                     chunks.count <= abi::kChunksAccepted;
  uint64_t end = sizeof(abi::Header);
  for (const abi::Part& part : {rings, dictionary, chunks, free_chunks}) {
    const uint64_t bytes = uint64_t{part.count} * part.item_bytes;
    is_sound &= part.offset % 64 == 0;
    is_accepted &= bytes <= abi::kPartsEndAccepted && part.offset <= abi::kPartsEndAccepted - bytes;
    end = std::max(end, part.offset + bytes);
  }
  if (!is_sound) return absl::InvalidArgumentError("its shared memory has an impossible layout");
  if (!is_accepted)
    return absl::InvalidArgumentError("its shared memory is larger than this daemon accepts");
  return end;
}

}  // namespace

absl::StatusOr<MappedRegion> MapUntrustedRegion(int memfd, abi::Version version) {
  constexpr int kNeededSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
  const int seals = fcntl(memfd, F_GET_SEALS);
  struct statfs filesystem {};
  if (seals < 0 || (seals & kNeededSeals) != kNeededSeals || fstatfs(memfd, &filesystem) != 0 ||
      filesystem.f_type != TMPFS_MAGIC) {
    return absl::InvalidArgumentError("its shared memory is not a sealed memfd");
  }
  constexpr const char* kWrongSize = "its shared memory has the wrong size";
  const uint64_t file_bytes = FileSize(memfd);
  if (file_bytes < sizeof(abi::Header)) return absl::InvalidArgumentError(kWrongSize);
  if (ReadField<uint32_t>(memfd, offsetof(abi::Header, magic)) != abi::kMagic ||
      ReadField<abi::Version>(memfd, offsetof(abi::Header, version)) != version) {
    return absl::InvalidArgumentError("its shared memory has the wrong header");
  }
  // It is read once, so the agent cannot change it after the check.
  const abi::Geometry geometry =
      version.minor == 0 ? kFirstGeometry
                         : ReadField<abi::Geometry>(memfd, offsetof(abi::Header, geometry));
  ASSIGN_OR_RETURN(const uint64_t bytes, CheckGeometry(geometry));
  if (bytes > file_bytes) return absl::InvalidArgumentError(kWrongSize);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
  if (memory == MAP_FAILED) {
    const int error = errno;
    return SystemError(error, "cannot map its shared memory", "Check the daemon's limits.");
  }
  return MappedRegion{{memory, [bytes](void* mapped) { munmap(mapped, bytes); }},
                      decode::RegionView(memory, geometry)};
}

}  // namespace tracerd::agents
