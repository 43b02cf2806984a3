#include "daemon/agent_server.h"

#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>

namespace tracerd {
namespace {

using namespace std::chrono_literals;

constexpr auto kHelloDeadline = 10s;
constexpr auto kComplaintPeriod = 10s;

// The first two that came with the message. Any others are closed.
std::array<UniqueFd, 2> TakeDescriptors(msghdr& message) {
  std::array<UniqueFd, 2> taken;
  size_t count = 0;
  for (cmsghdr* part = CMSG_FIRSTHDR(&message); part != nullptr;
       part = CMSG_NXTHDR(&message, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (size_t at = 0; at + sizeof(int) <= part->cmsg_len - CMSG_LEN(0); at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(part) + at, sizeof(fd));
      UniqueFd received(fd);
      if (count < taken.size()) taken[count++] = std::move(received);
    }
  }
  return taken;
}

int32_t PeerPid(int socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? peer.pid : 0;
}

}  // namespace

absl::StatusOr<UniqueFd> AgentServer::Listen(const std::string& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  unlink(path.c_str());
  UniqueFd listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    const int error = errno;
    return SystemError(error, "cannot listen on " + path, "Choose another --runtime-dir.");
  }
  return listener;
}

AgentServer::AgentServer(EventLoop& loop, UniqueFd listener, Callbacks callbacks)
    : loop_(loop), listener_(std::move(listener)), callbacks_(std::move(callbacks)) {
  WatchListener();
}

void AgentServer::WatchListener() {
  listener_watch_ = loop_.WhenReadable(listener_.get(), [this] { Accept(); });
}

void AgentServer::CatchUp() {
  Accept();
  std::vector<int> fds;
  fds.reserve(connections_.size());
  for (const auto& [fd, connection] : connections_) fds.push_back(fd);
  for (const int fd : fds) Receive(fd);
}

void AgentServer::Accept() {
  for (;;) {
    const int fd = accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0) break;
    Connection& connection = connections_[fd];
    connection.socket = UniqueFd(fd);
    connection.readable = loop_.WhenReadable(fd, [this, fd] { Receive(fd); });
    connection.hello_deadline =
        loop_.After(kHelloDeadline, [this, fd] { Refuse(fd, "it sent no hello"); });
    Receive(fd);
  }
  if (errno != EMFILE && errno != ENFILE) return;
  // The listener stays readable, so watching it would spin.
  listener_watch_ = loop_.After(1s, [this] { WatchListener(); });
  spdlog::warn("out of file descriptors; new processes wait until some are free");
}

void AgentServer::Receive(int fd) {
  Connection& connection = connections_.at(fd);
  if (!connection.process) {
    const absl::Status status = ReceiveHello(connection);
    if (absl::IsUnavailable(status)) return;
    if (!status.ok()) return Refuse(fd, MessageOf(status));
    connection.hello_deadline = nullptr;
    processes_.push_back(connection.process.get());
    callbacks_.on_attached(*connection.process);
  }
  // Bounded, so that a flood of messages cannot hold the loop.
  for (int i = 0; i < 16; ++i) {
    abi::Applied applied;
    const ssize_t size = recv(fd, &applied, sizeof(applied), MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) return;
    if (size != sizeof(applied)) {
      callbacks_.on_gone(*connection.process);
      std::erase(processes_, connection.process.get());
      connections_.erase(fd);
      return;
    }
    connection.process->OnApplied(applied.serial);
    callbacks_.on_applied();
  }
}

absl::Status AgentServer::ReceiveHello(Connection& connection) {
  const int fd = connection.socket.get();
  abi::Hello hello;
  iovec body{&hello, sizeof(hello)};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(2 * sizeof(int))> control{};
  msghdr message{nullptr, 0, &body, 1, control.data(), control.size(), 0};
  const ssize_t size = recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC | MSG_TRUNC);
  if (size < 0 && errno == EAGAIN) return absl::UnavailableError("");
  auto [memfd, memory] = size >= 0 ? TakeDescriptors(message) : std::array<UniqueFd, 2>();
  if (size >= 8 && hello.magic == abi::kMagic && hello.version != abi::kAbiVersion) {
    return absl::FailedPreconditionError(fmt::format(
        "its agent speaks version {} and this daemon version {}; use one release of both",
        hello.version, abi::kAbiVersion));
  }
  if (size != sizeof(hello) || hello.magic != abi::kMagic) {
    return absl::InvalidArgumentError("its hello is malformed");
  }
  ASSIGN_OR_RETURN(MappedRegion region, MapUntrustedRegion(memfd.get()));
  const int32_t pid = PeerPid(fd);  // 0 if it is outside our pid namespace
  connection.process =
      std::make_unique<TracedProcess>(std::move(connection.socket), pid != 0 ? pid : hello.pid,
                                      hello, std::move(region), std::move(memory));
  return absl::OkStatus();
}

void AgentServer::Refuse(int fd, const std::string& reason) {
  // A refused agent tries again every second.
  const auto now = std::chrono::steady_clock::now();
  if (last_complaint_.time_since_epoch().count() == 0 || now - last_complaint_ > kComplaintPeriod) {
    last_complaint_ = now;
    spdlog::warn("refused process {}: {}", PeerPid(fd), reason);
  }
  connections_.erase(fd);
}

}  // namespace tracerd
