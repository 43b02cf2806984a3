// Tells who is at the other end of a connection.
#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>

#include "daemon/runtime/caller.h"
#include "daemon/runtime/settings.h"

namespace tracerd::api {

// All that decides what a process on this host may do.
struct Credentials {
  uid_t uid;
  std::set<gid_t> groups;
  auto operator<=>(const Credentials&) const = default;
};

Credentials OwnCredentials();

struct Peer {
  Credentials credentials;
  pid_t pid;
};

// The kernel's word on the process that connected, as it was then.
std::optional<Peer> PeerAt(int socket);

// `pids` are the processes that the call may have come from.
runtime::Caller CallerOnThisHost(const Credentials& credentials, const std::set<pid_t>& pids,
                                 const runtime::AccessSettings& settings);

// By the common name of a certificate that has been verified. It may ask a name server.
absl::StatusOr<runtime::Caller> CallerWithCertificate(const std::string& name,
                                                      const std::string& address,
                                                      const runtime::AccessSettings& settings);

}  // namespace tracerd::api
