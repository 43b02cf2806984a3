#include "daemon/exit_watch.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>

namespace tracerd {
namespace {

// Debian 12's headers predate these.
constexpr int kSocketPeerPidfd = 77;
struct PidfdInfo {
  uint64_t mask;
  uint64_t cgroup;
  std::array<uint32_t, 11> ids;
  int32_t wait_status;
};
constexpr uint64_t kPidfdInfoExit = 1U << 3;
constexpr unsigned long kPidfdGetInfo = _IOWR(0xFF, 11, PidfdInfo);  // NOLINT(google-runtime-int)

}  // namespace

ExitWatch::ExitWatch(int socket, int32_t pid) {
  int fd = -1;
  socklen_t size = sizeof(fd);
  if (getsockopt(socket, SOL_SOCKET, kSocketPeerPidfd, &fd, &size) != 0) {
    fd = static_cast<int>(syscall(SYS_pidfd_open, pid, 0));
  }
  pidfd_ = UniqueFd(fd);
}

std::optional<ExitStatus> ExitWatch::Poll() const {
  pollfd reaped{pidfd_.get(), 0, 0};
  const bool was_reaped = poll(&reaped, 1, 0) > 0;
  PidfdInfo info{kPidfdInfoExit, 0, {}, 0};
  if (ioctl(pidfd_.get(), kPidfdGetInfo, &info) != 0) {
    // ESRCH can also mean that it is being reaped at this moment.
    return errno == ESRCH && !was_reaped ? std::nullopt : std::optional(ExitStatus{});
  }
  if ((info.mask & kPidfdInfoExit) == 0) return std::nullopt;
  if (WIFSIGNALED(info.wait_status)) return ExitStatus{std::nullopt, WTERMSIG(info.wait_status)};
  return ExitStatus{WEXITSTATUS(info.wait_status), std::nullopt};
}

}  // namespace tracerd
