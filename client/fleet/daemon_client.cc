#include "client/fleet/daemon_client.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <grpc/grpc.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <sys/un.h>

#include <thread>

#include "base/file.h"
#include "base/text.h"
#include "base/usage.h"
#include "client/launch/private_daemon.h"
#include "proto/capture_job.h"
#include "proto/handshake.h"
#include "proto/tracerd.grpc.pb.h"
#include "trace/store/format.h"

namespace tracerd::fleet {
namespace {

using namespace std::chrono_literals;
using Stub = v1::Tracer::Stub;

// A start waits this long for a job that is stopped.
constexpr auto kAgentPatience = 3s;
// Stopping waits for the disk.
constexpr auto kStopDeadline = 10min;
// Native stacks need the symbols of every process.
constexpr auto kStacksDeadline = 2min;
constexpr auto kHistoryDeadline = 1min;

absl::Status NoDaemonIn(const std::string& where) {
  return absl::UnavailableError(
      "no daemon is running in " + where +
      ". Start one with `tracerd &`, point TRACERD_RUNTIME_DIR at one, or use `tracectl run`, "
      "which needs none.");
}

// gRPC would only say "failed to connect".
absl::Status Probe(const std::string& runtime_dir) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  (runtime_dir + abi::kControlSocket).copy(address.sun_path, sizeof(address.sun_path) - 1);
  const UniqueFd probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const bool connected =
      connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0;
  if (!connected && errno != EACCES) return NoDaemonIn(runtime_dir);
  if (connected && abi::IsTrustedDaemon(runtime_dir, probe.get())) return absl::OkStatus();
  return absl::PermissionDeniedError(
      "the daemon in " + runtime_dir +
      " belongs to another user. Start your own with `tracerd &`, or use `tracectl run`.");
}

// gRPC's messages name its own internals.
std::string WhyUnreachable(const std::string& message) {
  const std::string lower = absl::AsciiStrToLower(message);
  const auto says = [&](const char* words) {
    return lower.find(absl::AsciiStrToLower(words)) != std::string::npos;
  };
  if (says("DNS resolution") || says("errors resolving"))
    return "its name is unknown. Check the spelling.";
  if (says("Connection refused"))
    return "nothing listens on its port. Check that its daemon runs, with `listen` set.";
  if (says("No route") || says("unreachable"))
    return "the network does not reach it. Check that it is up.";
  if (says("keepalive") || says("ping timeout"))
    return "it stopped answering. Check that it is up.";
  if (says("handshake") || says("is not in peer certificate") || says("SSL") ||
      says("Socket closed")) {
    return "the TLS connection failed or was closed. Check that its daemon runs, that both "
           "certificates are current and of one "
           "authority, and that its own is for that name (" +
           message + ").";
  }
  return "it cannot be reached (" + message + ").";
}

grpc::ChannelArguments ChannelArguments() {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // The list of a host's processes comes whole, at over a kilobyte each.
  arguments.SetMaxReceiveMessageSize(256 << 20);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 200);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  return arguments;
}

}  // namespace

struct DaemonClient::Channel {
  std::unique_ptr<Stub> stub;
  bool is_remote = false;

  absl::Status Explain(const grpc::Status& status) const {
    switch (status.error_code()) {
      case grpc::INVALID_ARGUMENT:
        return UsageError(status.error_message());
      case grpc::DEADLINE_EXCEEDED:
        return absl::DeadlineExceededError(
            is_remote
                ? "it did not answer in time. Check that it is up, or raise --timeout."
                : "the daemon did not answer in time. Check that it is not stopped, and its log.");
      case grpc::UNAVAILABLE:
        return absl::UnavailableError(
            is_remote ? WhyUnreachable(status.error_message())
                      : "the daemon went away (" + status.error_message() +
                            "). Once it is back, `tracectl list` shows what it saved.");
      default:
        return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
    }
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request, Timeout timeout) const {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + timeout);
    Response response;
    RETURN_IF_ERROR(Explain((*stub.*method)(&context, request, &response)));
    return response;
  }
};

absl::StatusOr<DaemonClient> DaemonClient::Find() {
  const std::vector<std::string> candidates = abi::RuntimeDirCandidates();
  absl::Status failure = NoDaemonIn(absl::StrJoin(candidates, " or "));
  for (const std::string& dir : candidates) {
    absl::StatusOr<DaemonClient> client = Connect(dir);
    if (client.ok()) return client;
    if (absl::IsPermissionDenied(client.status())) failure = client.status();
  }
  return failure;
}

absl::StatusOr<DaemonClient> DaemonClient::FindToLookAt() {
  absl::StatusOr<DaemonClient> shared = Find();
  if (shared.ok()) return shared;
  std::vector<std::string> dirs = launch::PrivateDaemon::FlightRuntimeDirs();
  std::erase_if(dirs, [](const std::string& dir) { return !Probe(dir).ok(); });
  if (dirs.size() <= 1) return dirs.empty() ? shared : Connect(dirs.front());
  return absl::FailedPreconditionError(
      "several jobs run under `tracectl run --flight-recorder`. Set TRACERD_RUNTIME_DIR to one "
      "of " +
      absl::StrJoin(dirs, ", ") + ".");
}

absl::StatusOr<DaemonClient> DaemonClient::Connect(const std::string& runtime_dir) {
  RETURN_IF_ERROR(Probe(runtime_dir));
  DaemonClient client;
  // This is never undone, or closing the channel would join gRPC's threads while a job waits.
  grpc_init();
  client.runtime_dir_ = std::filesystem::absolute(runtime_dir);
  client.channel_ = std::make_shared<Channel>();
  client.channel_->stub = v1::Tracer::NewStub(
      grpc::CreateCustomChannel(abi::ControlAddress(client.runtime_dir_),
                                grpc::InsecureChannelCredentials(), ChannelArguments()));
  return client;
}

DaemonClient DaemonClient::Remote(const std::string& address, const std::string& name,
                                  const TlsFiles& tls, Timeout timeout) {
  grpc::ChannelArguments arguments = ChannelArguments();
  // Pings find a host that dies in the middle of a long call.
  const int half = static_cast<int>(std::clamp<int64_t>(timeout / 2ms, 1000, INT32_MAX));
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, half);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, half);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (!address.starts_with(name + ':')) arguments.SetSslTargetNameOverride(name);
  DaemonClient client;
  client.timeout_ = timeout;
  client.channel_ = std::make_shared<Channel>();
  client.channel_->is_remote = true;
  client.channel_->stub = v1::Tracer::NewStub(grpc::CreateCustomChannel(
      "dns:///" + address, grpc::SslCredentials({tls.authority, tls.key, tls.certificate}),
      arguments));
  return client;
}

absl::StatusOr<v1::ListProcessesResponse> DaemonClient::ListProcesses(
    const v1::Selector& selector) const {
  v1::ListProcessesRequest request;
  *request.mutable_selector() = selector;
  return channel_->Call(&Stub::ListProcesses, request, timeout_);
}

absl::StatusOr<v1::Capture> DaemonClient::Start(const v1::StartCaptureRequest& request) const {
  return channel_->Call(&Stub::StartCapture, request, timeout_ + kAgentPatience);
}

absl::StatusOr<v1::StopCaptureResponse> DaemonClient::Stop(
    const v1::StopCaptureRequest& request) const {
  v1::StopCaptureRequest stated = request;
  stated.set_newest_format(store::trd::kMajorVersion);
  return channel_->Call(&Stub::StopCapture, stated, kStopDeadline);
}

absl::StatusOr<v1::GetStatusResponse> DaemonClient::GetStatus() const {
  return channel_->Call(&Stub::GetStatus, v1::GetStatusRequest(), timeout_);
}

absl::StatusOr<v1::GetClockResponse> DaemonClient::GetClock() const {
  return channel_->Call(&Stub::GetClock, v1::GetClockRequest(), timeout_);
}

absl::StatusOr<std::vector<v1::Capture>> DaemonClient::ListCaptures() const {
  std::vector<v1::Capture> captures;
  v1::ListCapturesRequest request;
  do {
    ASSIGN_OR_RETURN(const auto page, channel_->Call(&Stub::ListCaptures, request, timeout_));
    captures.insert(captures.end(), page.captures().begin(), page.captures().end());
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return captures;
}

absl::Status DaemonClient::Download(
    const std::string& id,
    const std::function<absl::Status(const v1::TracePiece&)>& on_piece) const {
  v1::DownloadTraceRequest request;
  request.set_newest_format(store::trd::kMajorVersion);
  request.set_id(ToValidUtf8(id));
  for (auto last_piece = std::chrono::steady_clock::now();; std::this_thread::sleep_for(200ms)) {
    grpc::ClientContext context;
    const auto stream = channel_->stub->DownloadTrace(&context, request);
    absl::Status written;
    for (v1::TracePiece piece; written.ok() && stream->Read(&piece);) {
      written = on_piece(piece);
      request.set_offset(request.offset() + piece.data().size());
      last_piece = std::chrono::steady_clock::now();
    }
    if (!written.ok()) context.TryCancel();
    const grpc::Status status = stream->Finish();
    RETURN_IF_ERROR(written);
    const bool has_broken =
        status.error_code() == grpc::UNAVAILABLE || status.error_code() == grpc::CANCELLED;
    if (!has_broken || std::chrono::steady_clock::now() - last_piece > timeout_)
      return channel_->Explain(status);
  }
}

absl::Status DaemonClient::Delete(const std::string& id) const {
  v1::DeleteCaptureRequest request;
  request.set_id(ToValidUtf8(id));
  return channel_->Call(&Stub::DeleteCapture, request, timeout_).status();
}

absl::StatusOr<v1::Capture> DaemonClient::TakeSnapshot(
    const v1::TakeSnapshotRequest& request) const {
  v1::TakeSnapshotRequest stated = request;
  stated.set_newest_format(store::trd::kMajorVersion);
  return channel_->Call(&Stub::TakeSnapshot, stated, kStopDeadline);
}

absl::StatusOr<std::vector<v1::ProcessStacks>> DaemonClient::GetStacks(
    const v1::GetStacksRequest& request) const {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kStacksDeadline);
  const auto stream = channel_->stub->GetStacks(&context, request);
  std::vector<v1::ProcessStacks> all;
  for (v1::ProcessStacks stacks; stream->Read(&stacks);) all.push_back(stacks);
  RETURN_IF_ERROR(channel_->Explain(stream->Finish()));
  return all;
}

absl::StatusOr<std::vector<v1::Job>> DaemonClient::ListJobs(
    const v1::ListJobsRequest& request) const {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + timeout_ + kHistoryDeadline);
  const auto stream = channel_->stub->ListJobs(&context, request);
  std::vector<v1::Job> all;
  for (v1::Job job; stream->Read(&job);) all.push_back(job);
  const absl::Status status = channel_->Explain(stream->Finish());
  if (absl::IsUnimplemented(status))
    return absl::UnimplementedError("the daemon is too old to keep a history of jobs. Upgrade it.");
  RETURN_IF_ERROR(status);
  return all;
}

DaemonClient::ActivityFeed DaemonClient::WatchActivity(
    const v1::WatchActivityRequest& request) const {
  struct Watch {
    grpc::ClientContext context;
    std::unique_ptr<grpc::ClientReader<v1::Activity>> stream;
  };
  return [request, channel = channel_,
          watch = std::make_shared<Watch>()]() -> absl::StatusOr<v1::Activity> {
    if (!watch->stream) watch->stream = channel->stub->WatchActivity(&watch->context, request);
    if (v1::Activity activity; watch->stream->Read(&activity)) return activity;
    RETURN_IF_ERROR(channel->Explain(watch->stream->Finish()));
    return absl::UnavailableError("the daemon ended the watch. Run the command again.");
  };
}

absl::StatusOr<std::vector<v1::Capture>> CapturesOfJob(const DaemonClient& daemon,
                                                       const std::string& job) {
  ASSIGN_OR_RETURN(std::vector<v1::Capture> captures, daemon.ListCaptures());
  std::erase_if(captures, [&](const v1::Capture& capture) {
    return !job.empty() && !v1::IsOfJob(capture, job);
  });
  std::ranges::stable_sort(captures, std::greater(), [](const v1::Capture& capture) {
    return capture.start_us() + (capture.trigger().empty() ? 0 : capture.duration_us());
  });
  return captures;
}

}  // namespace tracerd::fleet
