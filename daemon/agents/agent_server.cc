#include "daemon/agents/agent_server.h"

#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <cstring>

#include "daemon/agents/kinship.h"
#include "daemon/runtime/caller.h"
#include "probes/proc_files.h"

namespace tracerd::agents {
namespace {

using namespace std::chrono_literals;

constexpr auto kHelloDeadline = 10s;
constexpr auto kScanPeriod = 100ms;
constexpr const char* kMalformed = "its hello is malformed";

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

void AskForCredentials(int socket) {
  const int on = 1;
  setsockopt(socket, SOL_SOCKET, SO_PASSCRED, &on, sizeof(on));
}

// On gVisor, SO_PEERCRED has named the thread that connected, and before that the asker itself. So
// the hello also comes with its sender's credentials.
void CorrectPeer(msghdr& hello, ucred& peer) {
  for (cmsghdr* part = CMSG_FIRSTHDR(&hello); part != nullptr; part = CMSG_NXTHDR(&hello, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_CREDENTIALS ||
        part->cmsg_len < CMSG_LEN(sizeof(ucred)) || peer.pid != getpid()) {
      continue;
    }
    std::memcpy(&peer, CMSG_DATA(part), sizeof(peer));
  }
  constexpr std::string_view kField = "\nTgid:";
  const std::string status = probes::proc::ReadFile(peer.pid, "status");
  if (const size_t field = status.find(kField); field != std::string::npos)
    peer.pid = std::atoi(status.c_str() + field + kField.size());
}

// `hello` came as `size` bytes.
absl::StatusOr<MappedRegion> Admit(const abi::Hello& hello, size_t size, int memfd) {
  const abi::Version theirs = hello.version;
  const abi::Version ours = abi::kAbiVersion;
  if (theirs.major != ours.major) {
    return absl::FailedPreconditionError(fmt::format(
        "its agent speaks version {}.{} of the protocol, and the daemon {}.{}. Upgrade tracerd {}, "
        "or start the job with the `tracectl run` that came with its agent.",
        theirs.major, theirs.minor, ours.major, ours.minor,
        theirs.major > ours.major ? "on the host" : "in the job's environment"));
  }
  // The hello of version 3.0 ends before its size.
  if (theirs.minor == 0 ? size != offsetof(abi::Hello, size) : !abi::IsWhole(hello, size))
    return absl::InvalidArgumentError(kMalformed);
  return MapUntrustedRegion(memfd, theirs);
}

}  // namespace

AgentServer::AgentServer(runtime::EventLoop& loop, runtime::Listener& listener,
                         const runtime::Limits& limits, Callbacks callbacks)
    : loop_(loop),
      limits_(limits),
      callbacks_(std::move(callbacks)),
      acceptor_(loop, listener, [this](UniqueFd socket) { Accept(std::move(socket)); }) {
  // Connections inherit it, so that it holds from their first message.
  AskForCredentials(listener.socket.get());
}

void AgentServer::CatchUp() {
  acceptor_.AcceptNow();
  std::vector<int> fds;
  fds.reserve(connections_.size());
  for (const auto& [fd, connection] : connections_) fds.push_back(fd);
  for (const int fd : fds) Receive(fd);
  FollowAnnouncements();
}

void AgentServer::FollowAnnouncements() {
  if (ReadAnnouncements()) SettleIdentities(nullptr);
}

bool AgentServer::ReadAnnouncements() {
  bool has_news = false;
  for (TracedProcess* process : processes_) has_news |= process->ReadAnnouncement();
  return has_news;
}

void AgentServer::SettleIdentities(const TracedProcess* newcomer) {
  for (TracedProcess* process : RelabelByKinship(processes_)) {
    if (process != newcomer) callbacks_.on_relabelled(*process);
  }
}

void AgentServer::Add(TracedProcess& process) {
  processes_.push_back(&process);
  ReadAnnouncements();
  SettleIdentities(&process);
  callbacks_.on_attached(process);
}

void AgentServer::Remove(TracedProcess& process) {
  if (process.ReadAnnouncement()) SettleIdentities(nullptr);
  callbacks_.on_gone(process);
  std::erase(processes_, &process);
}

void AgentServer::Watch(const runtime::WatchSettings& watched) {
  agentless_ =
      std::make_unique<AgentlessProcesses>(watched, std::bind_front(&AgentServer::Add, this),
                                           std::bind_front(&AgentServer::Remove, this));
  scanning_ = loop_.Every(kScanPeriod, [this] { ScanAgentless(); });
  ScanAgentless();
}

void AgentServer::ScanAgentless() {
  std::set<int32_t> with_agents;
  for (const auto& [fd, connection] : connections_) with_agents.insert(connection.peer.pid);
  agentless_->Scan(with_agents);
}

void AgentServer::Accept(UniqueFd socket) {
  const int fd = socket.get();
  Connection& connection = connections_[fd];
  connection.socket = std::move(socket);
  socklen_t size = sizeof(connection.peer);
  if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &connection.peer, &size) != 0)
    return Refuse(fd, "its user is unknown");
  AskForCredentials(fd);  // the listener may have been made anew
  const uid_t uid = connection.peer.uid;
  const auto is_theirs = [&](const auto& other) { return other.second.peer.uid == uid; };
  if (runtime::OwnerOfProcessesOf(uid) && limits_.user_processes != 0 &&
      std::cmp_greater(std::ranges::count_if(connections_, is_theirs), limits_.user_processes)) {
    callbacks_.on_over_quota(uid);
    return Refuse(fd, fmt::format("uid {} has reached user-processes, which is {}", uid,
                                  limits_.user_processes));
  }
  connection.readable = loop_.WhenReadable(fd, [this, fd] { Receive(fd); });
  connection.hello_deadline =
      loop_.After(kHelloDeadline, [this, fd] { Refuse(fd, "it sent no hello"); });
  Receive(fd);
}

void AgentServer::Receive(int fd) {
  Connection& connection = connections_.at(fd);
  if (!connection.process) {
    const absl::Status status = ReceiveHello(connection);
    if (absl::IsUnavailable(status)) return;
    if (!status.ok()) return Refuse(fd, MessageOf(status));
    connection.hello_deadline = nullptr;
    if (agentless_) agentless_->Drop(connection.peer.pid);
    Add(*connection.process);
  }
  // Bounded, so that a flood of messages cannot hold the loop.
  for (int i = 0; i < 16; ++i) {
    abi::Applied applied;  // a longer one is cut to this
    const ssize_t size = recv(fd, &applied, sizeof(applied), MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) return;
    if (size != sizeof(applied)) {
      Remove(*connection.process);
      connections_.erase(fd);
      return;
    }
    connection.process->agent()->OnApplied(applied.serial);
    callbacks_.on_applied();
  }
}

absl::Status AgentServer::ReceiveHello(Connection& connection) {
  const int fd = connection.socket.get();
  abi::Hello hello;
  iovec body{&hello, sizeof(hello)};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred)) + CMSG_SPACE(2 * sizeof(int))>
      control{};
  msghdr message{nullptr, 0, &body, 1, control.data(), control.size(), 0};
  const ssize_t size = recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC | MSG_TRUNC);
  if (size < 0 && errno == EAGAIN) return absl::UnavailableError("");
  auto [memfd, memory] = size >= 0 ? TakeDescriptors(message) : std::array<UniqueFd, 2>();
  if (std::cmp_less(size, offsetof(abi::Hello, pid)) || hello.magic != abi::kMagic)
    return absl::InvalidArgumentError(kMalformed);
  CorrectPeer(message, connection.peer);
  absl::StatusOr<MappedRegion> region = Admit(hello, size, memfd.get());
  if (!region.ok()) {
    Refusal refusal{Identify(connection.peer, hello), MessageOf(region.status()),
                    connection.peer.pid, std::chrono::steady_clock::now()};
    if (absl::IsInvalidArgument(region.status()))
      refusal.reason += ". Install the same release of tracerd in the job and on the host.";
    callbacks_.on_refused(refusal);
    refusals_.Add(refusal);
    // Its user is told in other ways, and a private daemon's warnings would print into the job.
    if (complaints_.Allows()) spdlog::info("{}", refusal.Warning());
    return absl::FailedPreconditionError("");
  }
  connection.process = std::make_unique<TracedProcess>(
      std::move(connection.socket), connection.peer, hello, *std::move(region), std::move(memory));
  refusals_.Forget(connection.process->identity());
  return absl::OkStatus();
}

void AgentServer::Refuse(int fd, const std::string& reason) {
  // A refused agent tries again every second. Without a reason, the caller has logged one.
  if (!reason.empty() && complaints_.Allows())
    spdlog::warn("refused process {}: {}", connections_.at(fd).peer.pid, reason);
  ++refused_attempts_;
  connections_.erase(fd);
}

}  // namespace tracerd::agents
