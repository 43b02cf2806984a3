#include "daemon/runtime/listeners.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>

#include "daemon/runtime/log.h"
#include "proto/handshake.h"

namespace tracerd::runtime {
namespace {

using namespace std::chrono_literals;

// Connections accepted in one turn, so that a flood of them cannot hold the loop.
constexpr int kMostAtOnce = 1024;

constexpr const char* kAdvice = "Choose another --runtime-dir.";

sockaddr_un AddressOf(const std::string& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  return address;
}

// Removes what a dead daemon left. The directory's lock does not tell, as systemd takes none.
absl::Status MakeWayFor(const std::filesystem::path& path, int dir) {
  const sockaddr_un address = AddressOf(path);
  // A probe of another type learns that there is a listener without waking it.
  const UniqueFd probe(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const bool is_reached =
      probe.valid() &&
      connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0;
  const int error = errno;
  if (is_reached || error == EPROTOTYPE) {
    return absl::AlreadyExistsError(
        fmt::format("another daemon is using {}. {}", path.string(), kAdvice));
  }
  if (error != ECONNREFUSED && error != ENOENT) {
    return SystemError(error, "cannot tell whether a daemon is using " + path.string(),
                       "Remove it if none is, or choose another --runtime-dir.");
  }
  unlinkat(dir, path.filename().c_str(), 0);
  return absl::OkStatus();
}

// Returns 0 or an errno. Unlike a chmod of the path, this cannot be led to another file.
int OpenToAll(int dir, const std::filesystem::path& name) {
  const UniqueFd file(openat(dir, name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  struct stat status {};
  if (!file.valid() || fstat(file.get(), &status) != 0) return errno;
  if (!S_ISSOCK(status.st_mode) || status.st_uid != geteuid() || status.st_nlink != 1)
    return EEXIST;
  return chmod(fmt::format("/proc/self/fd/{}", file.get()).c_str(), 0666) == 0 ? 0 : errno;
}

// Whoever found a daemon's directory gone may start another and end the first, not knowing that the
// first has made it again. Refusing the second would then leave the host with no daemon.
void AwaitTurnIn(const std::string& dir) {
  const UniqueFd lock(open(dir.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  struct stat owner {};
  if (!lock.valid() || fstat(lock.get(), &owner) != 0 || owner.st_uid != geteuid()) return;
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0 || flock(lock.get(), LOCK_SH | LOCK_NB) != 0)
    return;
  flock(lock.get(), LOCK_UN);
  spdlog::warn(
      "another daemon lost {} and has made it again. This one takes over when that one ends.", dir);
  flock(lock.get(), LOCK_EX);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listeners>> Listeners::Open(const Settings& settings) {
  auto all = std::make_unique<Listeners>();
  all->is_shared_ = settings.is_shared;
  all->is_private_ = settings.is_private;
  all->agents_.type = SOCK_SEQPACKET;
  all->control_.type = SOCK_STREAM;
  const int passed = settings.is_private ? 0 : std::max(sd_listen_fds(1), 0);
  for (int i = 0; i < passed; ++i) all->TakePassed(SD_LISTEN_FDS_START + i);
  if (all->agents().socket.valid() + all->control().socket.valid() != passed) {
    return absl::InvalidArgumentError(
        "socket activation may pass one Unix SOCK_SEQPACKET socket for agents and one SOCK_STREAM "
        "socket for clients, and nothing else. For TCP, set `listen`.");
  }
  if (!settings.is_private && passed == 0) AwaitTurnIn(settings.runtime_dir);
  const auto open_own = [&](Socket& socket, const std::string& dir, const char* name) {
    if (socket.listener.socket.valid()) return absl::OkStatus();
    socket.dir = &all->dirs_.try_emplace(dir, dir, settings.is_shared).first->second;
    socket.path = dir + name;
    return all->Listen(socket);
  };
  const std::string& agent_dir =
      settings.agent_dir.empty() ? settings.runtime_dir : settings.agent_dir;
  absl::Status status = open_own(all->agents_, agent_dir, abi::kAgentSocket);
  if (status.ok()) status = open_own(all->control_, settings.runtime_dir, abi::kControlSocket);
  if (status.ok()) return all;
  all->Remove();
  return status;
}

// The two are of different types, and so need no names.
void Listeners::TakePassed(int fd) {
  for (Socket* socket : {&agents_, &control_}) {
    if (sd_is_socket(fd, AF_UNIX, socket->type, 1) <= 0) continue;
    fcntl(fd, F_SETFL, O_NONBLOCK);
    socket->listener.socket = UniqueFd(fd);
    sockaddr_un address{};
    socklen_t size = sizeof(address) - 1;
    getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size);
    socket->path = address.sun_path;
    // One that is abstract, or hidden from us from the start, is not watched.
    if (socket->path.is_absolute()) socket->file = IdOf(AT_FDCWD, socket->path);
  }
}

absl::Status Listeners::Listen(Socket& socket) const {
  RETURN_IF_ERROR(socket.dir->Claim());
  RETURN_IF_ERROR(MakeWayFor(socket.path, socket.dir->fd()));
  const sockaddr_un address = AddressOf(socket.path);
  UniqueFd fresh(::socket(AF_UNIX, socket.type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const auto failure = [&](int error) {
    return SystemError(error, "cannot listen on " + socket.path.string(), kAdvice);
  };
  if (!fresh.valid()) return failure(errno);
  fchmod(fresh.get(), 0600);  // bind gives the file this mode
  if (bind(fresh.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0)
    return failure(errno);
  const std::optional<FileId> file = IdOf(socket.dir->fd(), socket.path.filename());
  if (!file) return failure(ENOENT);
  if (const int error = is_shared_ ? OpenToAll(socket.dir->fd(), socket.path.filename()) : 0)
    return failure(error);
  if (listen(fresh.get(), SOMAXCONN) != 0) return failure(errno);
  socket.file = file;
  std::swap(socket.listener.socket, fresh);
  if (socket.listener.on_replaced) socket.listener.on_replaced();
  return absl::OkStatus();
}

void Listeners::Repair() {
  for (Socket* socket : {&agents_, &control_}) {
    if (!socket->file || IdOf(AT_FDCWD, socket->path) == socket->file) {
      socket->trouble.clear();
      continue;
    }
    const absl::Status status =
        socket->dir != nullptr
            ? Listen(*socket)
            : absl::FailedPreconditionError("it is systemd's. Restart its socket unit.");
    if (status.ok()) {
      spdlog::warn("{} was removed or replaced, so the daemon made it again",
                   socket->path.string());
    } else if (socket->trouble != MessageOf(status)) {
      spdlog::error("{} no longer leads to this daemon, which cannot make it again: {}",
                    socket->path.string(), MessageOf(status));
    }
    socket->trouble = MessageOf(status);
  }
}

void Listeners::Remove() {
  for (const Socket* socket : {&agents_, &control_}) {
    if (socket->dir == nullptr || !socket->file) continue;
    const std::string name = socket->path.filename();
    if (IdOf(socket->dir->fd(), name) == socket->file) unlinkat(socket->dir->fd(), name.c_str(), 0);
  }
  if (is_private_ && control_.dir != nullptr) control_.dir->Remove();
}

Acceptor::Acceptor(EventLoop& loop, Listener& listener, std::function<void(UniqueFd)> on_connection)
    : loop_(loop), listener_(listener), on_connection_(std::move(on_connection)) {
  listener_.on_replaced = [this] { Watch(); };
  Watch();
}

void Acceptor::Watch() {
  watch_ = loop_.WhenReadable(listener_.socket.get(), [this] { AcceptNow(); });
}

void Acceptor::AcceptNow() {
  for (int i = 0; i < kMostAtOnce; ++i) {
    UniqueFd connection(
        accept4(listener_.socket.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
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
