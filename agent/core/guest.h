// Manners for living in someone else's process.
#pragma once

#include <sys/types.h>

#include <cerrno>

namespace tracerd::agent {

class ErrnoSaver {
 public:
  ErrnoSaver() = default;
  ErrnoSaver(const ErrnoSaver&) = delete;
  ErrnoSaver& operator=(const ErrnoSaver&) = delete;
  ~ErrnoSaver() { errno = saved_; }

 private:
  int saved_ = errno;
};

// A descriptor that the program may close and reuse at any time. It is only used, or closed,
// while it still names the file that we opened.
class GuestFd {
 public:
  GuestFd() = default;
  // Takes `fd`, and moves it above 2, where a program's stray prints cannot reach it.
  explicit GuestFd(int fd);

  // -1 if it is no longer ours.
  int Get() const;
  void Close();

 private:
  int fd_ = -1;
  dev_t device_ = 0;
  ino_t inode_ = 0;
};

}  // namespace tracerd::agent
