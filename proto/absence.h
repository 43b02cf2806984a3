// How a process of `tracectl run` that cannot reach the daemon says so.
//
// It sends its program's name as one datagram, to an abstract socket that a variable names. Such a
// socket has no file, so it outlasts a cleared TMPDIR and is open to every user.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <string_view>

namespace tracerd::abi {

inline constexpr const char* kAbsenceVariable = "TRACERD_RUN_ABSENCES";

struct AbsenceAddress {
  explicit AbsenceAddress(std::string_view name)
      : size(offsetof(sockaddr_un, sun_path) + 1 +
             name.copy(address.sun_path + 1, sizeof(address.sun_path) - 1)) {}

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t size;
};

}  // namespace tracerd::abi
