#include "daemon/runtime/listeners.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>

#include "daemon/runtime/log.h"
#include "daemon/runtime/runtime_dir.h"
#include "proto/handshake.h"

namespace tracerd::runtime {
namespace {

using namespace std::chrono_literals;

// Connections accepted in one turn, so that a flood of them cannot hold the loop.
constexpr int kMostAtOnce = 1024;

absl::StatusOr<UniqueFd> Listen(const std::string& path, int type, bool is_shared) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  unlink(path.c_str());
  UniqueFd listener(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  // No thread runs yet. Unlike chmod, this cannot be led to another file.
  const mode_t usual = umask(is_shared ? 0111 : 0177);
  const int bound =
      bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address));
  umask(usual);
  if (bound != 0 || listen(listener.get(), SOMAXCONN) != 0) {
    const int error = errno;
    return SystemError(error, "cannot listen on " + path, "Choose another --runtime-dir.");
  }
  return listener;
}

// The two are of different types, and so need no names.
absl::StatusOr<Listeners> TakePassed(int count) {
  Listeners listeners;
  for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + count; ++fd) {
    fcntl(fd, F_SETFL, O_NONBLOCK);
    if (sd_is_socket(fd, AF_UNIX, SOCK_SEQPACKET, 1) > 0) listeners.agents = UniqueFd(fd);
    if (sd_is_socket(fd, AF_UNIX, SOCK_STREAM, 1) > 0) listeners.control = UniqueFd(fd);
  }
  if (count <= 2 && listeners.agents.valid() + listeners.control.valid() == count) return listeners;
  return absl::InvalidArgumentError(
      "socket activation may pass one Unix SOCK_SEQPACKET socket for agents and one SOCK_STREAM "
      "socket for clients, and nothing else. For TCP, set `listen`.");
}

}  // namespace

absl::StatusOr<Listeners> OpenListeners(const Settings& settings) {
  const int passed = settings.is_private ? 0 : std::max(sd_listen_fds(1), 0);
  ASSIGN_OR_RETURN(Listeners listeners, TakePassed(passed));
  std::string claimed;
  const auto open_own = [&](UniqueFd& listener, const std::string& dir, const char* name,
                            int type) -> absl::Status {
    if (listener.valid()) return absl::OkStatus();
    if (std::exchange(claimed, dir) != dir) {
      ASSIGN_OR_RETURN(listeners.claims.emplace_back(), ClaimRuntimeDir(dir, settings.is_shared));
    }
    ASSIGN_OR_RETURN(listener,
                     Listen(listeners.paths.emplace_back(dir + name), type, settings.is_shared));
    return absl::OkStatus();
  };
  const std::string& agent_dir =
      settings.agent_dir.empty() ? settings.runtime_dir : settings.agent_dir;
  RETURN_IF_ERROR(open_own(listeners.agents, agent_dir, abi::kAgentSocket, SOCK_SEQPACKET));
  RETURN_IF_ERROR(
      open_own(listeners.control, settings.runtime_dir, abi::kControlSocket, SOCK_STREAM));
  return listeners;
}

Acceptor::Acceptor(EventLoop& loop, UniqueFd listener, std::function<void(UniqueFd)> on_connection)
    : loop_(loop), listener_(std::move(listener)), on_connection_(std::move(on_connection)) {
  Watch();
}

void Acceptor::Watch() {
  watch_ = loop_.WhenReadable(listener_.get(), [this] { AcceptNow(); });
}

void Acceptor::AcceptNow() {
  for (int i = 0; i < kMostAtOnce; ++i) {
    UniqueFd connection(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (connection.valid()) {
      on_connection_(std::move(connection));
      continue;
    }
    if (errno != EMFILE && errno != ENFILE) return;
    // The listener stays readable, so watching it would spin.
    watch_ = loop_.After(200ms, [this] { Watch(); });
    static LogLimiter limiter;
    if (limiter.Allows())
      spdlog::warn("out of file descriptors; new processes and clients wait until some are free");
    return;
  }
}

}  // namespace tracerd::runtime
