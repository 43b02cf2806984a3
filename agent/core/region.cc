#include "agent/core/region.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

#include "agent/core/read_file.h"
#include "proto/clock.h"

namespace tracerd::agent {
namespace {

abi::ClockKind ChooseClock() {
  const char* forced = std::getenv("TRACERD_CLOCK");
  const bool fit = abi::kHasTsc && (forced == nullptr || std::string_view(forced) != "monotonic") &&
                   ReadFileStart(abi::kClockSourceFile) == "tsc\n";
  return fit ? abi::ClockKind::kTsc : abi::ClockKind::kMonotonic;
}

// Growing a memfd past `ulimit -f` raises SIGXFSZ, which would kill the job.
bool FileSizeLimitAllowsRegion() {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= sizeof(abi::Region);
}

}  // namespace

SharedRegion CreateRegion() {
  if (!FileSizeLimitAllowsRegion()) return {};
  const abi::ClockKind clock = ChooseClock();
  GuestFd memfd(memfd_create("tracerd", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const int fd = memfd.Get();
  void* memory = MAP_FAILED;
  if (fd >= 0 && ftruncate(fd, sizeof(abi::Region)) == 0 &&
      fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
    memory = mmap(nullptr, sizeof(abi::Region), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  }
  if (memory == MAP_FAILED) {
    memfd.Close();
    return {};
  }
  madvise(memory, sizeof(abi::Region), MADV_DONTFORK);

  auto* region = static_cast<abi::Region*>(memory);
  region->header.magic = abi::kMagic;
  region->header.version = abi::kAbiVersion;
  region->header.geometry = abi::kGeometry;
  region->header.clock = clock;
  region->header.dictionary_words = 1;
  for (auto& bits : region->header.free_chunks) bits = ~uint64_t{0};
  return {memfd, region};
}

}  // namespace tracerd::agent
