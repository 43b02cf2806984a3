#include "agent/core/absence.h"

#include <cerrno>
#include <cstdlib>

#include "agent/core/guest.h"
#include "proto/absence.h"

namespace tracerd::agent {

void ReportAbsence() {
  const char* name = std::getenv(abi::kAbsenceVariable);
  if (name == nullptr) return;
  const abi::AbsenceAddress address(name);
  const std::string_view program = program_invocation_short_name;
  GuestFd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  sendto(sender.Get(), program.data(), program.size(), MSG_NOSIGNAL, address.get(), address.size);
  sender.Close();
}

}  // namespace tracerd::agent
