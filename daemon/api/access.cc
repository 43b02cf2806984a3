#include "daemon/api/access.h"

#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <vector>

#include "base/text.h"

namespace tracerd::api {
namespace {

std::vector<gid_t> GroupsAt(int socket) {
  socklen_t size = 0;
  getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::vector<gid_t> groups(size / sizeof(gid_t));
  if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0) return {};
  return groups;
}

}  // namespace

Credentials OwnCredentials() {
  std::vector<gid_t> groups(static_cast<size_t>(getgroups(0, nullptr)) + 1, getegid());
  std::ignore = getgroups(static_cast<int>(groups.size()), groups.data());
  return {geteuid(), {groups.begin(), groups.end()}};
}

std::optional<Peer> PeerAt(int socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid == ~uid_t{})
    return std::nullopt;
  std::vector<gid_t> groups = GroupsAt(socket);
  groups.push_back(peer.gid);
  return Peer{{peer.uid, {groups.begin(), groups.end()}}, peer.pid};
}

runtime::Caller CallerOnThisHost(const Credentials& credentials, const std::set<pid_t>& pids,
                                 const runtime::AccessSettings& settings) {
  const std::optional<uint32_t>& group = settings.operator_group;
  const bool is_in_group = group && credentials.groups.contains(*group);
  return {is_in_group ? std::nullopt : runtime::OwnerOfProcessesOf(credentials.uid),
          fmt::format("uid {} (pid {})", credentials.uid,
                      pids.empty() ? "gone" : fmt::to_string(fmt::join(pids, " or ")))};
}

absl::StatusOr<runtime::Caller> CallerWithCertificate(const std::string& name,
                                                      const std::string& address,
                                                      const runtime::AccessSettings& settings) {
  const std::string who = fmt::format("certificate \"{}\" ({})", ForTerminal(name), address);
  if (settings.tls_operators.contains(name)) return runtime::Caller{std::nullopt, who};
  const auto mapped = settings.tls_users.find(name);
  const absl::StatusOr<uint32_t> uid = mapped != settings.tls_users.end() ? mapped->second
                                       : settings.tls_names_are_users     ? runtime::FindUser(name)
                                                                          : absl::NotFoundError("");
  // Only `tls-operators` makes an operator, even of one called root.
  if (uid.ok() && runtime::OwnerOfProcessesOf(*uid)) return runtime::Caller{*uid, who};
  return absl::PermissionDeniedError(fmt::format(
      "the certificate of \"{}\" stands for no user here. Ask an administrator to add it to "
      "tls-users or tls-operators.",
      ToValidUtf8(name)));
}

}  // namespace tracerd::api
