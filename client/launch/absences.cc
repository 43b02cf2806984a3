#include "client/launch/absences.h"

#include <fmt/format.h>

#include <array>
#include <cstring>
#include <random>

#include "proto/absence.h"

namespace tracerd::launch {

Absences::Absences() : socket_(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  std::random_device random;
  name_ = fmt::format("tracerd-{:08x}{:08x}", random(), random());
  const abi::AbsenceAddress address(name_);
  const int on = 1;
  if (setsockopt(socket_.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof(on)) != 0 ||
      bind(socket_.get(), address.get(), address.size) != 0) {
    socket_ = UniqueFd();
  }
}

std::vector<std::string> Absences::Take() {
  constexpr size_t kMostNamed = 10;
  std::vector<std::string> absent;
  while (absent.size() < kMostNamed) {
    std::array<char, 64> program{};
    iovec body{program.data(), program.size()};
    // The kernel says who sent it. There is no room for descriptors, so it closes any.
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred))> control{};
    msghdr message{};
    message.msg_iov = &body;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    const ssize_t size = recvmsg(socket_.get(), &message, 0);
    if (size < 0) break;
    ucred sender{};
    std::memcpy(&sender, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof(sender));
    absent.push_back(fmt::format("{} ({}, uid {})", sender.pid,
                                 std::string_view(program.data(), size), sender.uid));
  }
  return absent;
}

}  // namespace tracerd::launch
