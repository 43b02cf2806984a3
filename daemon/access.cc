#include "daemon/access.h"

#include <fmt/format.h>
#include <sys/socket.h>

#include <algorithm>
#include <vector>

#include "trace/base/text.h"

namespace tracerd {
namespace {

// As they were when it connected.
std::vector<gid_t> GroupsAt(int socket) {
  socklen_t size = 0;
  getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::vector<gid_t> groups(size / sizeof(gid_t));
  if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0) return {};
  return groups;
}

}  // namespace

absl::StatusOr<Caller> CallerAtSocket(int socket, const AccessSettings& settings) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid == ~uid_t{})
    return absl::UnauthenticatedError("the daemon cannot tell who is calling.");
  const std::optional<uint32_t>& group = settings.operator_group;
  const bool is_in_group =
      group && (peer.gid == *group || std::ranges::count(GroupsAt(socket), *group) != 0);
  return Caller{is_in_group ? std::nullopt : OwnerOfProcessesOf(peer.uid),
                fmt::format("uid {} (pid {})", peer.uid, peer.pid)};
}

absl::StatusOr<Caller> CallerWithCertificate(const std::string& name, const std::string& address,
                                             const AccessSettings& settings) {
  const std::string who = fmt::format("certificate \"{}\" ({})", ForTerminal(name), address);
  if (settings.tls_operators.contains(name)) return Caller{std::nullopt, who};
  const auto mapped = settings.tls_users.find(name);
  const absl::StatusOr<uint32_t> uid = mapped != settings.tls_users.end() ? mapped->second
                                       : settings.tls_names_are_users     ? FindUser(name)
                                                                          : absl::NotFoundError("");
  // Only `tls-operators` makes an operator, even of one called root.
  if (uid.ok() && OwnerOfProcessesOf(*uid)) return Caller{*uid, who};
  return absl::PermissionDeniedError(fmt::format(
      "the certificate of \"{}\" stands for no user here. Ask an administrator to add it to "
      "tls-users or tls-operators.",
      ToValidUtf8(name)));
}

}  // namespace tracerd
