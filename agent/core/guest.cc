#include "agent/core/guest.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <exception>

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

bool StartThread(const char* name, void (*run)()) {
  const auto trampoline = [](void* function) -> void* {
    try {
      reinterpret_cast<void (*)()>(function)();
    } catch (const std::exception&) {
      // Out of memory: tracing ends here, the job does not.
    }
    return nullptr;
  };
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread{};
  const bool started =
      pthread_create(&thread, nullptr, trampoline, reinterpret_cast<void*>(run)) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (started) {
    pthread_setname_np(thread, name);
    pthread_detach(thread);
  }
  return started;
}

}  // namespace tracerd::agent
