#include "client/tracectl/daemon_client.h"

#include <absl/strings/str_join.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <sys/un.h>

#include <chrono>

#include "client/tracectl/options.h"
#include "client/tracectl/private_daemon.h"
#include "proto/handshake.h"
#include "proto/tracerd.grpc.pb.h"
#include "trace/base/file.h"
#include "trace/base/text.h"

namespace tracerd {
namespace {

using namespace std::chrono_literals;
using Stub = v1::Tracer::Stub;

constexpr auto kDeadline = 15s;
// Stopping waits for the disk.
constexpr auto kStopDeadline = 10min;
// Native stacks need the symbols of every process.
constexpr auto kStacksDeadline = 2min;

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

absl::Status FromGrpc(const grpc::Status& status) {
  switch (status.error_code()) {
    case grpc::INVALID_ARGUMENT:
      return UsageError(status.error_message());
    case grpc::DEADLINE_EXCEEDED:
      return absl::DeadlineExceededError(
          "the daemon did not answer in time. Check that it is not stopped, and its log.");
    case grpc::UNAVAILABLE:
      return absl::UnavailableError("the daemon went away (" + status.error_message() +
                                    "). Once it is back, `tracectl list` shows what it saved.");
    default:
      return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }
}

template <typename Request, typename Response>
absl::StatusOr<Response> Call(Stub& stub,
                              grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                           Response*),
                              const Request& request, std::chrono::seconds deadline = kDeadline) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + deadline);
  Response response;
  RETURN_IF_ERROR(FromGrpc((stub.*method)(&context, request, &response)));
  return response;
}

}  // namespace

struct DaemonClient::Channel {
  std::unique_ptr<Stub> stub;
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
  std::vector<std::string> dirs = PrivateDaemon::FlightRuntimeDirs();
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
  client.runtime_dir_ = std::filesystem::absolute(runtime_dir);
  client.channel_ = std::make_shared<Channel>();
  client.channel_->stub = v1::Tracer::NewStub(grpc::CreateChannel(
      abi::ControlAddress(client.runtime_dir_), grpc::InsecureChannelCredentials()));
  return client;
}

absl::StatusOr<v1::ListProcessesResponse> DaemonClient::ListProcesses() const {
  return Call(*channel_->stub, &Stub::ListProcesses, v1::ListProcessesRequest());
}

absl::StatusOr<v1::Capture> DaemonClient::Start(const v1::StartCaptureRequest& request) const {
  return Call(*channel_->stub, &Stub::StartCapture, request);
}

absl::StatusOr<v1::StopCaptureResponse> DaemonClient::Stop(
    const v1::StopCaptureRequest& request) const {
  return Call(*channel_->stub, &Stub::StopCapture, request, kStopDeadline);
}

absl::StatusOr<v1::GetStatusResponse> DaemonClient::GetStatus() const {
  return Call(*channel_->stub, &Stub::GetStatus, v1::GetStatusRequest());
}

absl::StatusOr<std::vector<v1::Capture>> DaemonClient::ListCaptures() const {
  std::vector<v1::Capture> captures;
  v1::ListCapturesRequest request;
  do {
    ASSIGN_OR_RETURN(const auto page, Call(*channel_->stub, &Stub::ListCaptures, request));
    captures.insert(captures.end(), page.captures().begin(), page.captures().end());
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return captures;
}

absl::Status DaemonClient::Download(
    const std::string& id,
    const std::function<absl::Status(const v1::TracePiece&)>& on_piece) const {
  grpc::ClientContext context;
  v1::DownloadTraceRequest request;
  request.set_id(ToValidUtf8(id));
  const auto stream = channel_->stub->DownloadTrace(&context, request);
  absl::Status status;
  for (v1::TracePiece piece; status.ok() && stream->Read(&piece);) status = on_piece(piece);
  if (!status.ok()) context.TryCancel();
  status.Update(FromGrpc(stream->Finish()));
  return status;
}

absl::Status DaemonClient::Delete(const std::string& id) const {
  v1::DeleteCaptureRequest request;
  request.set_id(ToValidUtf8(id));
  return Call(*channel_->stub, &Stub::DeleteCapture, request).status();
}

absl::StatusOr<v1::Capture> DaemonClient::TakeSnapshot(
    const v1::TakeSnapshotRequest& request) const {
  return Call(*channel_->stub, &Stub::TakeSnapshot, request, kStopDeadline);
}

absl::StatusOr<std::vector<v1::ProcessStacks>> DaemonClient::GetStacks(
    const v1::GetStacksRequest& request) const {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kStacksDeadline);
  const auto stream = channel_->stub->GetStacks(&context, request);
  std::vector<v1::ProcessStacks> all;
  for (v1::ProcessStacks stacks; stream->Read(&stacks);) all.push_back(stacks);
  RETURN_IF_ERROR(FromGrpc(stream->Finish()));
  return all;
}

absl::Status DaemonClient::WatchActivity(
    const v1::WatchActivityRequest& request,
    const std::function<bool(const v1::Activity&)>& on_activity) const {
  grpc::ClientContext context;
  const auto stream = channel_->stub->WatchActivity(&context, request);
  bool wants_more = true;
  for (v1::Activity activity; wants_more && stream->Read(&activity);)
    wants_more = on_activity(activity);
  if (!wants_more) context.TryCancel();
  const grpc::Status status = stream->Finish();
  return wants_more ? FromGrpc(status) : absl::OkStatus();
}

}  // namespace tracerd
