#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <string>

namespace tracerd::agent {

// The first KiB of a file in /proc or /sys; empty if it cannot be read.
inline std::string ReadFileStart(const char* path) {
  std::string text(1024, '\0');
  const int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return {};
  const ssize_t length = read(fd, text.data(), text.size());
  close(fd);
  text.resize(length > 0 ? length : 0);
  return text;
}

}  // namespace tracerd::agent
