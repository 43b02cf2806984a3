#include "agent/core/guest.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace tracerd::agent {

GuestFd::GuestFd(int fd) : fd_(fd) {
  if (fd >= 0 && fd <= STDERR_FILENO) {
    fd_ = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
  }
  struct stat file {};
  if (fd_ >= 0 && fstat(fd_, &file) == 0) {
    device_ = file.st_dev;
    inode_ = file.st_ino;
  }
}

int GuestFd::Get() const {
  struct stat file {};
  const bool ours =
      fd_ >= 0 && fstat(fd_, &file) == 0 && file.st_dev == device_ && file.st_ino == inode_;
  return ours ? fd_ : -1;
}

void GuestFd::Close() {
  if (Get() >= 0) close(fd_);
  fd_ = -1;
}

}  // namespace tracerd::agent
