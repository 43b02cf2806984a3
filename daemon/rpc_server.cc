#include "daemon/rpc_server.h"

#include <absl/strings/numbers.h>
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

#include "daemon/access.h"
#include "daemon/daemon.h"
#include "daemon/rpc_service.h"

namespace tracerd {
namespace {

using namespace std::chrono_literals;

constexpr ptrdiff_t kMostConnectionsOfUser = 256;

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

class Servers final : public RpcServer {
 public:
  Servers(UniqueFd control_listener, EventLoop& loop, Daemon& daemon)
      : loop_(loop),
        daemon_(daemon),
        acceptor_(loop, std::move(control_listener),
                  [this](UniqueFd socket) { Adopt(std::move(socket)); }),
        stall_check_(loop.Every(1s, [this] {
          const uint64_t limit = daemon_.settings().limits.stall_limit;
          if (limit != 0) calls_.CancelStalled(std::chrono::microseconds(limit));
        })) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    local_.emplace(
        MakeRpcService(loop, daemon, calls_, std::bind_front(&Servers::LocalCaller, this)),
        builder);
  }

  bool is_serving() const { return local_->server() != nullptr; }

  absl::Status Reconfigure(const Settings& settings) override {
    if (settings.listen != address_ || settings.tls != tls_) {
      if (const absl::Status status = Listen(settings.listen, settings.tls); !status.ok()) {
        Listen(address_, tls_).IgnoreError();
        return status;
      }
      address_ = settings.listen;
      tls_ = settings.tls;
    }
    const std::lock_guard held(access_lock_);
    access_ = std::make_shared<AccessSettings>(settings.access);
    return absl::OkStatus();
  }

 private:
  struct Connection {
    ino_t inode;
    Owner user;
  };

  std::shared_ptr<const AccessSettings> access() {
    const std::lock_guard held(access_lock_);
    return access_;
  }

  // gRPC tells a handler nothing of a Unix peer, so we accept, and give it the descriptor.
  void Adopt(UniqueFd socket) {
    const absl::StatusOr<Caller> caller = CallerAtSocket(socket.get(), *access());
    if (!caller.ok()) return;
    // Nor does it say when it has closed one.
    std::erase_if(connections_,
                  [](const auto& known) { return InodeOf(known.first) != known.second.inode; });
    const auto is_theirs = [&](const auto& known) { return known.second.user == caller->user; };
    if (!caller->is_operator() &&
        std::ranges::count_if(connections_, is_theirs) >= kMostConnectionsOfUser) {
      if (complaints_.Allows()) spdlog::warn("refused {}: too many connections", caller->name);
      return;
    }
    connections_[socket.get()] = {InodeOf(socket.get()), caller->user};
    grpc::AddInsecureChannelFromFd(local_->server(), socket.Release());
  }

  // The peer is "fd:N". N stays open while the call runs, but later connections reuse it, so
  // nothing may be remembered by it.
  absl::StatusOr<Caller> LocalCaller(const grpc::ServerContext& context) {
    const std::string peer = context.peer();
    int socket = -1;
    if (peer.starts_with("fd:")) std::ignore = absl::SimpleAtoi(peer.substr(3), &socket);
    return CallerAtSocket(socket, *access());
  }

  absl::StatusOr<Caller> RemoteCaller(const grpc::ServerContext& context) {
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
    // Its calls wait for this thread, so they cannot be left to finish.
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

  EventLoop& loop_;
  Daemon& daemon_;
  CallRegistry calls_;
  std::mutex access_lock_;
  std::shared_ptr<const AccessSettings> access_ = std::make_shared<AccessSettings>();
  std::map<int, Connection> connections_;
  LogLimiter complaints_;
  std::string address_;
  TlsFiles tls_;
  std::optional<Endpoint> local_;
  std::optional<Endpoint> remote_;
  Acceptor acceptor_;
  EventLoop::Watch stall_check_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(UniqueFd control_listener,
                                                            EventLoop& loop, Daemon& daemon) {
  auto servers = std::make_unique<Servers>(std::move(control_listener), loop, daemon);
  if (!servers->is_serving())
    return absl::InternalError("cannot start gRPC; its message is above.");
  RETURN_IF_ERROR(servers->Reconfigure(daemon.settings()));
  return servers;
}

}  // namespace tracerd
