#include "daemon/rpc_server.h"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <future>
#include <thread>

#include "daemon/daemon.h"
#include "daemon/sampler/stack_dump.h"
#include "proto/tracerd.grpc.pb.h"

namespace tracerd {
namespace {

using namespace std::chrono_literals;
using grpc::ServerContext;

constexpr size_t kPieceBytes = size_t{1} << 20;

constexpr auto kWatchSlice = 100ms;

// Abseil's codes are gRPC's.
grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), MessageOf(status)};
}

class Service final : public v1::Tracer::Service, public RpcServer {
 public:
  Service(EventLoop& loop, Daemon& daemon) : loop_(loop), daemon_(daemon) {}
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service() override {
    if (server_) server_->Shutdown(std::chrono::system_clock::now() + 1s);
  }

  bool Listen(const std::string& runtime_dir) {
    server_ =
        grpc::ServerBuilder()
            .AddListeningPort(abi::ControlAddress(runtime_dir), grpc::InsecureServerCredentials())
            .RegisterService(this)
            .BuildAndStart();
    return server_ != nullptr;
  }

  grpc::Status ListProcesses(ServerContext* context, const v1::ListProcessesRequest* /*request*/,
                             v1::ListProcessesResponse* response) override {
    return OnLoop(*context, *response,
                  [this](const auto& reply) { reply(daemon_.ListProcesses()); });
  }

  grpc::Status StartCapture(ServerContext* context, const v1::StartCaptureRequest* request,
                            v1::Capture* response) override {
    return OnLoop(*context, *response, [this, copy = *request](const auto& reply) {
      daemon_.StartCapture(copy, reply);
    });
  }

  grpc::Status StopCapture(ServerContext* context, const v1::StopCaptureRequest* request,
                           v1::StopCaptureResponse* response) override {
    return OnLoop(*context, *response,
                  [this, copy = *request](const auto& reply) { daemon_.StopCapture(copy, reply); });
  }

  grpc::Status GetStatus(ServerContext* context, const v1::GetStatusRequest* /*request*/,
                         v1::GetStatusResponse* response) override {
    return OnLoop(*context, *response, [this](const auto& reply) { reply(daemon_.GetStatus()); });
  }

  grpc::Status ListCaptures(ServerContext* context, const v1::ListCapturesRequest* request,
                            v1::ListCapturesResponse* response) override {
    return OnLoop(*context, *response, [this, copy = *request](const auto& reply) {
      reply(daemon_.ListCaptures(copy));
    });
  }

  grpc::Status DeleteCapture(ServerContext* context, const v1::DeleteCaptureRequest* request,
                             v1::DeleteCaptureResponse* response) override {
    return OnLoop(*context, *response, [this, id = request->id()](const auto& reply) {
      const absl::Status status = daemon_.DeleteCapture(id);
      status.ok() ? reply(v1::DeleteCaptureResponse()) : reply(status);
    });
  }

  grpc::Status DownloadTrace(ServerContext* context, const v1::DownloadTraceRequest* request,
                             grpc::ServerWriter<v1::TracePiece>* stream) override {
    UniqueFd file;
    grpc::Status status = OnLoop(*context, file, [this, id = request->id()](const auto& reply) {
      reply(daemon_.OpenTrace(id));
    });
    if (!status.ok()) return status;
    v1::TracePiece piece;
    piece.set_total_bytes(FileSize(file.get()));
    for (uint64_t offset = 0; offset < piece.total_bytes(); offset += piece.data().size()) {
      piece.set_data(ReadAt(file.get(), offset, kPieceBytes));
      if (piece.data().empty()) {
        return {grpc::DATA_LOSS, "the daemon cannot read the trace. Check its disk."};
      }
      if (!stream->Write(piece)) return grpc::Status::CANCELLED;
    }
    return grpc::Status::OK;
  }

  grpc::Status TakeSnapshot(ServerContext* context, const v1::TakeSnapshotRequest* request,
                            v1::Capture* response) override {
    return OnLoop(*context, *response, [this, copy = *request](const auto& reply) {
      daemon_.TakeSnapshot(copy, reply);
    });
  }

  grpc::Status GetStacks(ServerContext* context, const v1::GetStacksRequest* request,
                         grpc::ServerWriter<v1::ProcessStacks>* stream) override {
    Daemon::StackTargets targets;
    grpc::Status status =
        OnLoop(*context, targets, [this, selector = request->selector()](const auto& reply) {
          reply(daemon_.FindStackTargets(selector));
        });
    for (const auto& [process, target] : targets) {
      v1::ProcessStacks stacks;
      *stacks.mutable_process() = process;
      DumpStacks(target, request->native(), stacks);
      if (!stream->Write(stacks)) return grpc::Status::CANCELLED;
    }
    return status;
  }

  grpc::Status WatchActivity(ServerContext* context, const v1::WatchActivityRequest* request,
                             grpc::ServerWriter<v1::Activity>* stream) override {
    const auto period = request->period_us() == 0 ? 1s
                                                  : std::max<std::chrono::microseconds>(
                                                        request->period_us() * 1us, kWatchSlice);
    // The first look only begins the watch.
    for (bool is_first = true;; is_first = false) {
      v1::Activity activity;
      grpc::Status status = OnLoop(*context, activity, [this, copy = *request](const auto& reply) {
        reply(daemon_.GetActivity(copy));
      });
      if (!status.ok()) return status;
      if (!is_first && !stream->Write(activity)) return grpc::Status::CANCELLED;
      const auto next = std::chrono::steady_clock::now() +
                        (is_first ? std::min<std::chrono::microseconds>(period, 1s) : period);
      while (std::chrono::steady_clock::now() < next) {
        if (context->IsCancelled()) return grpc::Status::CANCELLED;
        std::this_thread::sleep_until(
            std::min(next, std::chrono::steady_clock::now() + kWatchSlice));
      }
    }
  }

 private:
  // `task` owns all that it uses, because a cancelled call does not wait for it.
  template <typename Response, typename Task>
  grpc::Status OnLoop(ServerContext& context, Response& response, Task task) {
    const auto promise = std::make_shared<std::promise<absl::StatusOr<Response>>>();
    auto future = promise->get_future();
    loop_.Post([promise, task = std::move(task)] {
      task([promise](absl::StatusOr<Response> result) { promise->set_value(std::move(result)); });
    });
    while (future.wait_for(100ms) != std::future_status::ready) {
      if (context.IsCancelled()) return grpc::Status::CANCELLED;
    }
    absl::StatusOr<Response> result = future.get();
    if (!result.ok()) return ToGrpc(result.status());
    response = *std::move(result);
    return grpc::Status::OK;
  }

  EventLoop& loop_;
  Daemon& daemon_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const std::string& runtime_dir,
                                                            EventLoop& loop, Daemon& daemon) {
  auto service = std::make_unique<Service>(loop, daemon);
  if (!service->Listen(runtime_dir)) {
    return absl::UnavailableError("cannot serve gRPC in " + runtime_dir +
                                  ". Choose another --runtime-dir.");
  }
  return service;
}

}  // namespace tracerd
