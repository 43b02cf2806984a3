#include "agent/core/daemon_socket.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>

#include "proto/clock.h"

namespace tracerd::agent {
namespace {

bool SendHello(int socket, abi::Hello hello, int memfd) {
  hello.epoch_offset_ns = abi::MeasureEpochOffsetNs();
  iovec body{&hello, sizeof(hello)};
  // Through this a daemon of another user can sample us, which /proc would not let it.
  GuestFd memory(open("/proc/self/mem", O_RDONLY | O_CLOEXEC));
  const std::array descriptors = {memfd, memory.Get()};
  const size_t bytes = (descriptors[1] >= 0 ? 2 : 1) * sizeof(int);
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(descriptors))> control{};
  msghdr message{};
  message.msg_iov = &body;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = CMSG_SPACE(bytes);
  cmsghdr* rights = CMSG_FIRSTHDR(&message);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(bytes);
  std::memcpy(CMSG_DATA(rights), descriptors.data(), bytes);
  const ssize_t sent = sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
  memory.Close();
  return sent == sizeof(hello);
}

}  // namespace

GuestFd ConnectToDaemon(const std::string& runtime_dir, abi::Hello hello, int memfd) {
  const std::string path = runtime_dir + abi::kAgentSocket;
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  if (path.size() >= sizeof(address.sun_path) || access(path.c_str(), F_OK) != 0) return {};
  path.copy(address.sun_path, path.size());

  GuestFd connection(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int fd = connection.Get();
  const bool connected =
      fd >= 0 && connect(fd, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0 &&
      abi::IsTrustedDaemon(runtime_dir, fd) && SendHello(fd, hello, memfd) &&
      fcntl(fd, F_SETFL, 0) == 0;
  if (!connected) connection.Close();
  return connection;
}

bool ReceiveSchedule(const GuestFd& socket, abi::Schedule& schedule) {
  schedule = {};
  ssize_t size = 0;
  do {
    size = recv(socket.Get(), &schedule, sizeof(schedule), MSG_TRUNC);
  } while (size < 0 && errno == EINTR);
  return size > 0 && abi::IsWhole(schedule, size) && schedule.count <= abi::kMaxWindows;
}

bool AwaitMessage(const GuestFd& socket, int milliseconds) {
  pollfd watched{socket.Get(), POLLIN, 0};
  return watched.fd < 0 || poll(&watched, 1, milliseconds) > 0;
}

bool HasHungUp(const GuestFd& socket) {
  pollfd watched{socket.Get(), 0, 0};
  return poll(&watched, 1, 0) > 0;
}

void SendApplied(const GuestFd& socket, uint32_t serial) {
  const abi::Applied applied{serial};
  send(socket.Get(), &applied, sizeof(applied), MSG_NOSIGNAL | MSG_DONTWAIT);
}

}  // namespace tracerd::agent
