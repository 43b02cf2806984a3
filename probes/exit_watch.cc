#include "probes/exit_watch.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>

#include "probes/proc_files.h"

namespace tracerd::probes {
namespace {

// The wheel's kernel headers predate this, and Debian 12's the rest.
constexpr int kPidfdOpen = 434;
constexpr int kSocketPeerPidfd = 77;
struct PidfdInfo {
  uint64_t mask;
  uint64_t cgroup;
  std::array<uint32_t, 11> ids;
  int32_t wait_status;
};
constexpr uint64_t kPidfdInfoExit = 1U << 3;
constexpr unsigned long kPidfdGetInfo = _IOWR(0xFF, 11, PidfdInfo);  // NOLINT(google-runtime-int)

void SetStatus(int status, model::Process& process) {
  process.exit_code = WIFSIGNALED(status) ? std::nullopt : std::optional(WEXITSTATUS(status));
  process.exit_signal = WIFSIGNALED(status) ? std::optional(WTERMSIG(status)) : std::nullopt;
}

}  // namespace

ExitWatch::ExitWatch(int socket, int32_t pid) : pid_(pid) {
  int fd = -1;
  socklen_t size = sizeof(fd);
  if (getsockopt(socket, SOL_SOCKET, kSocketPeerPidfd, &fd, &size) != 0) {
    fd = static_cast<int>(syscall(kPidfdOpen, pid, 0));
  }
  pidfd_ = UniqueFd(fd);
}

bool ExitWatch::HasExited() const {
  pollfd watched{pidfd_.get(), POLLIN, 0};
  return pidfd_.valid() && poll(&watched, 1, 0) > 0;
}

bool ExitWatch::Poll(model::Process& process) const {
  // Read first: it is this process's only if that is still not reaped afterwards.
  const proc::Stat zombie(proc::ReadFile(pid_, "stat"));
  pollfd watched{pidfd_.get(), POLLIN, 0};
  if (pidfd_.valid() && poll(&watched, 1, 0) <= 0)
    return false;  // still exiting, or it called exec
  if (!pidfd_.valid() && zombie.state() != 0 && zombie.state() != 'Z') return false;
  process.is_gone = true;
  const bool was_reaped = (watched.revents & POLLHUP) != 0;
  // To another user it reads as 0.
  if (const int64_t status = zombie.field(52);
      zombie.state() == 'Z' && !was_reaped && status != 0) {
    SetStatus(static_cast<int>(status), process);
    return true;
  }
  PidfdInfo info{kPidfdInfoExit, 0, {}, 0};
  // ESRCH can also mean that it is being reaped at this moment.
  if (ioctl(pidfd_.get(), kPidfdGetInfo, &info) != 0) return errno != ESRCH || was_reaped;
  if ((info.mask & kPidfdInfoExit) == 0) return false;
  SetStatus(info.wait_status, process);
  return true;
}

}  // namespace tracerd::probes
