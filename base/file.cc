#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdlib>

#include "base/scratch_file.h"

namespace tracerd {

int WriteAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return errno;
    if (written > 0) bytes.remove_prefix(written);
  }
  return 0;
}

std::string ReadAt(int fd, uint64_t offset, size_t size) {
  std::string bytes(size, '\0');
  size_t done = 0;
  while (done < size) {
    const ssize_t got = pread(fd, &bytes[done], size - done, static_cast<off_t>(offset + done));
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) break;
    done += got;
  }
  bytes.resize(done);
  return bytes;
}

uint64_t FileSize(int fd) {
  struct stat file {};
  return fstat(fd, &file) == 0 ? file.st_size : 0;
}

uint64_t FreeBytes(const std::filesystem::path& path) {
  std::error_code error;
  const auto space = std::filesystem::space(path, error);
  return error ? 0 : space.available;
}

absl::StatusOr<UniqueFd> CreateNamedScratchFile(std::string& path) {
  const char* chosen = std::getenv("TMPDIR");
  const std::string dir = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
  path = dir + "/tracerd-XXXXXX";
  UniqueFd file(mkostemp(path.data(), O_CLOEXEC));
  if (!file.valid()) {
    const int error = errno;
    return SystemError(error, "cannot make a scratch file in " + dir,
                       "Set TMPDIR to a writable directory.");
  }
  return file;
}

absl::StatusOr<UniqueFd> CreateScratchFile() {
  std::string path;
  ASSIGN_OR_RETURN(UniqueFd file, CreateNamedScratchFile(path));
  unlink(path.c_str());
  return file;
}

}  // namespace tracerd
