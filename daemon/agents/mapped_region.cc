#include "daemon/agents/mapped_region.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include "base/file.h"
#include "proto/clock.h"

namespace tracerd::agents {

absl::StatusOr<MappedRegion> MapUntrustedRegion(int memfd) {
  constexpr int kNeededSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
  const int seals = fcntl(memfd, F_GET_SEALS);
  struct statfs filesystem {};
  if (seals < 0 || (seals & kNeededSeals) != kNeededSeals || fstatfs(memfd, &filesystem) != 0 ||
      filesystem.f_type != TMPFS_MAGIC) {
    return absl::InvalidArgumentError("its shared memory is not a sealed memfd");
  }
  if (FileSize(memfd) != sizeof(abi::Region)) {
    return absl::InvalidArgumentError("its shared memory has the wrong size");
  }
  void* memory = mmap(nullptr, sizeof(abi::Region), PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
  if (memory == MAP_FAILED) {
    const int error = errno;
    return SystemError(error, "cannot map its shared memory", "Check the daemon's limits.");
  }
  MappedRegion region(static_cast<abi::Region*>(memory),
                      [](abi::Region* mapped) { munmap(mapped, sizeof(*mapped)); });
  if (region->header.magic != abi::kMagic || region->header.version != abi::kAbiVersion) {
    return absl::InvalidArgumentError("its shared memory has the wrong header");
  }
  return region;
}

}  // namespace tracerd::agents
