#include "daemon/api/rpc_server.h"

#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>
#include <grpcpp/server_posix.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include "daemon/api/access.h"
#include "daemon/api/rpc_service.h"
#include "daemon/core/daemon.h"

namespace tracerd::api {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMostConnectionsOfUser = 256;
constexpr size_t kMostUsers = 256;

// A server, and the service that it must not outlive.
class Endpoint {
 public:
  Endpoint(std::unique_ptr<grpc::Service> service, grpc::ServerBuilder& builder)
      : service_(std::move(service)) {
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 128);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 300'000);
    // Both ends ping, to learn that the other's host has died in the middle of a call.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 300'000);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 500);
    builder.SetMaxReceiveMessageSize(1 << 20);
    server_ = builder.RegisterService(service_.get()).BuildAndStart();
    if (server_) server_->GetHealthCheckService()->SetServingStatus("tracerd.v1.Tracer", true);
  }
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint() { Close(1s); }

  // Null if it did not start.
  grpc::Server* server() const { return server_.get(); }
  void Close(std::chrono::seconds patience) {
    if (server_)
      std::exchange(server_, nullptr)->Shutdown(std::chrono::system_clock::now() + patience);
  }

 private:
  std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<grpc::Server> server_;
};

ino_t InodeOf(int fd) {
  struct stat status {};
  return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

// The open sockets that gRPC was given. It does not say when it has closed one.
class Connections {
 public:
  void Add(int socket, pid_t pid) {
    const std::lock_guard held(lock_);
    known_[socket] = {InodeOf(socket), pid};
  }

  // One for each connection.
  std::vector<pid_t> Pids() {
    const std::lock_guard held(lock_);
    std::erase_if(known_, [](const auto& one) { return InodeOf(one.first) != one.second.inode; });
    std::vector<pid_t> pids;
    pids.reserve(known_.size());
    for (const auto& [socket, connection] : known_) pids.push_back(connection.pid);
    return pids;
  }

 private:
  struct Connection {
    ino_t inode;
    pid_t pid;
  };

  std::mutex lock_;
  std::map<int, Connection> known_;
};

class Servers final : public RpcServer {
 public:
  Servers(runtime::Listener& control, runtime::EventLoop& loop, core::Daemon& daemon)
      : loop_(loop),
        daemon_(daemon),
        acceptor_(loop, control, [this](UniqueFd socket) { Adopt(std::move(socket)); }),
        stall_check_(loop.Every(1s, [this] {
          const uint64_t limit = daemon_.settings().limits.stall_limit;
          if (limit != 0) calls_.CancelStalled(std::chrono::microseconds(limit));
        })) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  }

  // Starts the server of the daemon's own user, which stays.
  bool Start() {
    own_ = LocalServerFor(OwnCredentials());
    return own_ != nullptr;
  }

  absl::Status Reconfigure(const runtime::Settings& settings) override {
    if (settings.listen != address_ || settings.tls != tls_) {
      if (const absl::Status status = Listen(settings.listen, settings.tls); !status.ok()) {
        Listen(address_, tls_).IgnoreError();
        return status;
      }
      address_ = settings.listen;
      tls_ = settings.tls;
    }
    const std::lock_guard held(access_lock_);
    access_ = std::make_shared<runtime::AccessSettings>(settings.access);
    return absl::OkStatus();
  }

 private:
  // gRPC cannot tell a handler which Unix connection a call came on. So we accept, and give each
  // connection to a server that only those with the same credentials reach.
  struct LocalServer {
    Connections connections;
    std::optional<Endpoint> endpoint;
  };

  std::shared_ptr<const runtime::AccessSettings> access() {
    const std::lock_guard held(access_lock_);
    return access_;
  }

  void Adopt(UniqueFd socket) {
    const std::optional<Peer> peer = PeerAt(socket.get());
    if (!peer) return;
    if (!local_.contains(peer->credentials)) CloseUnusedServers();
    const runtime::Caller caller = CallerOnThisHost(peer->credentials, {peer->pid}, *access());
    if (!caller.is_operator() && !HasRoomFor(peer->credentials)) {
      if (complaints_.Allows()) spdlog::warn("refused {}: too many connections", caller.name);
      return;
    }
    LocalServer* const local = LocalServerFor(peer->credentials);
    if (local == nullptr) return;
    local->connections.Add(socket.get(), peer->pid);
    grpc::AddInsecureChannelFromFd(local->endpoint->server(), socket.Release());
  }

  // A call can outlive its connection, and closing its server would hold up the loop until it ends.
  void CloseUnusedServers() {
    for (auto next = local_.begin(); next != local_.end();) {
      auto& [credentials, local] = *next;
      const bool is_unused = &local != own_ && local.connections.Pids().empty() &&
                             !calls_.HasCallOf(CallerOnThisHost(credentials, {}, *access()).user);
      next = is_unused ? local_.erase(next) : std::next(next);
    }
  }

  bool HasRoomFor(const Credentials& credentials) {
    size_t open = 0;
    for (auto& [theirs, local] : local_)
      if (theirs.uid == credentials.uid) open += local.connections.Pids().size();
    return open < kMostConnectionsOfUser &&
           (local_.contains(credentials) || local_.size() <= kMostUsers);
  }

  // Null if it did not start.
  LocalServer* LocalServerFor(const Credentials& credentials) {
    LocalServer& local = local_[credentials];
    if (local.endpoint) return &local;
    const auto doorkeeper = [this, credentials, &local](const grpc::ServerContext&) {
      const std::vector<pid_t> pids = local.connections.Pids();
      return CallerOnThisHost(credentials, {pids.begin(), pids.end()}, *access());
    };
    grpc::ServerBuilder builder;
    local.endpoint.emplace(MakeRpcService(loop_, daemon_, calls_, doorkeeper), builder);
    if (local.endpoint->server() != nullptr) return &local;
    local_.erase(credentials);
    return nullptr;
  }

  absl::StatusOr<runtime::Caller> RemoteCaller(const grpc::ServerContext& context) {
    const std::shared_ptr<const grpc::AuthContext> peer = context.auth_context();
    if (!peer || peer->FindPropertyValues("x509_pem_cert").empty())
      return absl::UnauthenticatedError("the call came with no certificate.");
    const std::vector<grpc::string_ref> names = peer->FindPropertyValues("x509_common_name");
    if (names.size() != 1)
      return absl::PermissionDeniedError(
          "the certificate needs one common name, to say whose it is.");
    return CallerWithCertificate({names[0].data(), names[0].size()}, context.peer(), *access());
  }

  absl::Status Listen(const std::string& address, const TlsFiles& tls) {
    // The old server's calls wait for this thread, so they cannot be left to finish.
    if (remote_) remote_->Close(0s);
    remote_.reset();
    if (address.empty()) return absl::OkStatus();
    grpc::SslServerCredentialsOptions options(
        GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
    options.pem_root_certs = tls.authority;
    options.pem_key_cert_pairs.push_back({tls.key, tls.certificate});
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(address, grpc::SslServerCredentials(options), &port);
    remote_.emplace(
        MakeRpcService(loop_, daemon_, calls_, std::bind_front(&Servers::RemoteCaller, this)),
        builder);
    if (remote_->server() == nullptr) {
      return absl::UnavailableError("cannot serve gRPC on " + address +
                                    ". Check that the address is this host's, that the port is "
                                    "free, and that tls.key is tls.crt's.");
    }
    spdlog::info("serving gRPC on {}:{}", address.substr(0, address.rfind(':')), port);
    return absl::OkStatus();
  }

  runtime::EventLoop& loop_;
  core::Daemon& daemon_;
  CallRegistry calls_;
  std::mutex access_lock_;
  std::shared_ptr<const runtime::AccessSettings> access_ =
      std::make_shared<runtime::AccessSettings>();
  runtime::LogLimiter complaints_;
  std::string address_;
  TlsFiles tls_;
  std::map<Credentials, LocalServer> local_;
  const LocalServer* own_ = nullptr;
  std::optional<Endpoint> remote_;
  runtime::Acceptor acceptor_;
  runtime::EventLoop::Watch stall_check_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(runtime::Listener& control,
                                                            runtime::EventLoop& loop,
                                                            core::Daemon& daemon) {
  // This is never undone. After a write that had to wait, as a large download's does, shutting gRPC
  // down blocks until a poller's ten seconds are up.
  grpc_init();
  auto servers = std::make_unique<Servers>(control, loop, daemon);
  if (!servers->Start()) return absl::InternalError("cannot start gRPC; its message is above.");
  RETURN_IF_ERROR(servers->Reconfigure(daemon.settings()));
  return servers;
}

}  // namespace tracerd::api
