#pragma once

#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "base/status.h"

namespace tracerd {

class UniqueFd {
 public:
  UniqueFd() = default;
  explicit UniqueFd(int fd) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(other.Release()) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~UniqueFd() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }
  int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

using ByteSink = std::function<absl::Status(std::string_view bytes)>;

// Returns 0 or an errno.
int WriteAll(int fd, std::string_view bytes);

// Fewer bytes only at the end of the file or on an error.
std::string ReadAt(int fd, uint64_t offset, size_t size);

uint64_t FileSize(int fd);

// What an ordinary user may still write on the disk that holds `path`.
uint64_t FreeBytes(const std::filesystem::path& path);

// A nameless file in TMPDIR.
absl::StatusOr<UniqueFd> CreateScratchFile();

}  // namespace tracerd
