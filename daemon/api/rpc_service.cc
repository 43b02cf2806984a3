#include "daemon/api/rpc_service.h"

#include <spdlog/spdlog.h>

#include <chrono>
#include <future>
#include <thread>

#include "base/text.h"
#include "daemon/api/stack_dump.h"
#include "daemon/capture/ownership.h"
#include "daemon/capture/selector.h"
#include "daemon/core/daemon.h"
#include "daemon/history/job_query.h"
#include "proto/clock.h"
#include "proto/tracerd.grpc.pb.h"
#include "trace/store/version1.h"

namespace tracerd::api {
namespace {

using namespace std::chrono_literals;
using grpc::ServerContext;
using Call = CallRegistry::Call;

constexpr size_t kPieceBytes = size_t{1} << 20;
constexpr auto kWatchSlice = 100ms;

class Service final : public v1::Tracer::Service {
 public:
  Service(runtime::EventLoop& loop, core::Daemon& daemon, CallRegistry& calls,
          Doorkeeper doorkeeper)
      : loop_(loop), daemon_(daemon), calls_(calls), doorkeeper_(std::move(doorkeeper)) {}

  grpc::Status ListProcesses(ServerContext* context, const v1::ListProcessesRequest* request,
                             v1::ListProcessesResponse* response) override {
    return Answer(*context, *request, *response,
                  [this](const runtime::Caller&, const auto& own, const auto& reply) {
                    reply(daemon_.processes().ListProcesses(own.selector()));
                  });
  }

  grpc::Status StartCapture(ServerContext* context, const v1::StartCaptureRequest* request,
                            v1::Capture* response) override {
    return Answer(*context, *request, *response,
                  std::bind_front(&core::Daemon::StartCapture, &daemon_));
  }

  grpc::Status StopCapture(ServerContext* context, const v1::StopCaptureRequest* request,
                           v1::StopCaptureResponse* response) override {
    return Admit(*context, *request, [&](Call& call, const auto& own) -> absl::Status {
      ASSIGN_OR_RETURN(*response, OnLoop<v1::StopCaptureResponse>(
                                      *context, std::bind_front(&core::Daemon::StopCapture,
                                                                &daemon_, call.caller, own)));
      if (own.newest_format() <= 1)
        StateSizeAsVersion1(*context, call, *response->mutable_capture());
      return absl::OkStatus();
    });
  }

  grpc::Status TakeSnapshot(ServerContext* context, const v1::TakeSnapshotRequest* request,
                            v1::Capture* response) override {
    return Admit(*context, *request, [&](Call& call, const auto& own) -> absl::Status {
      ASSIGN_OR_RETURN(*response,
                       OnLoop<v1::Capture>(*context, std::bind_front(&core::Daemon::TakeSnapshot,
                                                                     &daemon_, call.caller, own)));
      if (own.newest_format() <= 1) StateSizeAsVersion1(*context, call, *response);
      return absl::OkStatus();
    });
  }

  grpc::Status GetStatus(ServerContext* context, const v1::GetStatusRequest* request,
                         v1::GetStatusResponse* response) override {
    return Answer(*context, *request, *response,
                  [this](const runtime::Caller& caller, const auto&, const auto& reply) {
                    reply(daemon_.GetStatus(caller));
                  });
  }

  grpc::Status ListCaptures(ServerContext* context, const v1::ListCapturesRequest* request,
                            v1::ListCapturesResponse* response) override {
    return Answer(*context, *request, *response,
                  [this](const runtime::Caller& caller, const auto& own, const auto& reply) {
                    reply(daemon_.catalog().ListCaptures(caller, own));
                  });
  }

  grpc::Status DeleteCapture(ServerContext* context, const v1::DeleteCaptureRequest* request,
                             v1::DeleteCaptureResponse* response) override {
    return Answer(*context, *request, *response,
                  [this](const runtime::Caller& caller, const auto& own, const auto& reply) {
                    const absl::Status status = daemon_.catalog().DeleteCapture(caller, own.id());
                    status.ok() ? reply(v1::DeleteCaptureResponse()) : reply(status);
                  });
  }

  grpc::Status GetClock(ServerContext* context, const v1::GetClockRequest* request,
                        v1::GetClockResponse* response) override {
    return Admit(*context, *request, [&](Call&, const auto&) {
      response->set_time_ns(abi::ReadClockNs(CLOCK_REALTIME));
      return absl::OkStatus();
    });
  }

  grpc::Status DownloadTrace(ServerContext* context, const v1::DownloadTraceRequest* request,
                             grpc::ServerWriter<v1::TracePiece>* stream) override {
    return Admit(*context, *request, [&](Call& call, const auto& own) -> absl::Status {
      ASSIGN_OR_RETURN(const UniqueFd file, OpenTrace(*context, call, own.id()));
      if (own.newest_format() <= 1 && store::IsNewerThanVersion1(file.get()))
        return SendAsVersion1(*context, call, file.get(), own.offset(), *stream);
      return SendFile(call, file.get(), own.offset(), *stream);
    });
  }

  grpc::Status GetStacks(ServerContext* context, const v1::GetStacksRequest* request,
                         grpc::ServerWriter<v1::ProcessStacks>* stream) override {
    return Admit(*context, *request, [&](Call& call, const auto& own) -> absl::Status {
      ASSIGN_OR_RETURN(const core::StackTargets targets,
                       OnLoop<core::StackTargets>(*context, [this, own](const auto& reply) {
                         reply(daemon_.processes().FindStackTargets(own.selector()));
                       }));
      spdlog::info("stacks of {} asked for by {}", capture::DescribeSelector(own.selector()),
                   call.caller.name);
      for (const auto& [process, target] : targets) {
        v1::ProcessStacks stacks;
        *stacks.mutable_process() = process;
        DumpStacks(target, own.native(), stacks);
        if (RunsEventLoop(stacks)) RETURN_IF_ERROR(AddTasks(*context, target.pid, stacks));
        RETURN_IF_ERROR(Send(call, stacks, *stream));
      }
      return absl::OkStatus();
    });
  }

  grpc::Status WatchActivity(ServerContext* context, const v1::WatchActivityRequest* request,
                             grpc::ServerWriter<v1::Activity>* stream) override {
    return Admit(*context, *request, [&](Call& call, const auto& own) {
      spdlog::info("activity of {} asked for by {}", capture::DescribeSelector(own.selector()),
                   call.caller.name);
      return Watch(*context, call, own, *stream);
    });
  }

  grpc::Status ListJobs(ServerContext* context, const v1::ListJobsRequest* request,
                        grpc::ServerWriter<v1::Job>* stream) override {
    return Admit(*context, *request, [&](Call& call, const auto& own) -> absl::Status {
      ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, ReadJobs(*context, call, own));
      for (const v1::Job& job : jobs) RETURN_IF_ERROR(Send(call, job, *stream));
      return absl::OkStatus();
    });
  }

  grpc::Status WatchIncidents(ServerContext* context, const v1::WatchIncidentsRequest* request,
                              grpc::ServerWriter<v1::Incident>* stream) override {
    return Admit(*context, *request,
                 [&](Call& call, const auto& own) { return Watch(*context, call, own, *stream); });
  }

 private:
  // The agent needs the GIL to list them, and one long call may be holding that.
  absl::Status AddTasks(ServerContext& context, int32_t pid, v1::ProcessStacks& stacks) {
    using Tasks = std::optional<v1::ProcessStacks>;
    constexpr int kMostPolls = 100;
    for (int poll = 0; poll < kMostPolls; ++poll) {
      ASSIGN_OR_RETURN(Tasks tasks, OnLoop<Tasks>(context, [this, pid, poll](const auto& reply) {
                         reply(daemon_.processes().PollTasks(pid, poll == 0));
                       }));
      if (tasks) stacks.mutable_tasks()->Swap(tasks->mutable_tasks());
      if (tasks) break;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return absl::OkStatus();
  }

  // Every call comes through here. `handle` gets a request that can only match the caller's own.
  template <typename Request, typename Handle>
  grpc::Status Admit(ServerContext& context, Request request, Handle handle) {
    std::string who = context.peer();
    const absl::Status status = [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const runtime::Caller caller, doorkeeper_(context));
      who = caller.name;
      ASSIGN_OR_RETURN(const CallRegistry::Ticket call,
                       calls_.Enter(caller, [&] { context.TryCancel(); }));
      if constexpr (requires { request.selector(); })
        RETURN_IF_ERROR(capture::Narrow(caller, *request.mutable_selector()));
      return handle(*call, request);
    }();
    if (absl::IsPermissionDenied(status) && denials_.Allows())
      spdlog::warn("refused a call from {}: {}", who, ForTerminal(MessageOf(status)));
    // Abseil's codes are gRPC's.
    return {static_cast<grpc::StatusCode>(status.code()), MessageOf(status)};
  }

  template <typename Request, typename Response, typename Task>
  grpc::Status Answer(ServerContext& context, const Request& request, Response& response,
                      Task task) {
    return Admit(context, request, [&](Call& call, const Request& own) -> absl::Status {
      ASSIGN_OR_RETURN(response,
                       OnLoop<Response>(context, std::bind_front(task, call.caller, own)));
      return absl::OkStatus();
    });
  }

  // `task` owns all that it uses, because a cancelled call does not wait for it.
  template <typename Response>
  absl::StatusOr<Response> OnLoop(ServerContext& context,
                                  std::function<void(const core::Reply<Response>&)> task) {
    const auto promise = std::make_shared<std::promise<absl::StatusOr<Response>>>();
    auto future = promise->get_future();
    loop_.Post([promise, task = std::move(task)] {
      task([promise](absl::StatusOr<Response> result) { promise->set_value(std::move(result)); });
    });
    while (future.wait_for(100ms) != std::future_status::ready) {
      if (context.IsCancelled()) return absl::CancelledError();
    }
    return future.get();
  }

  template <typename Message>
  absl::Status Send(Call& call, const Message& message, grpc::ServerWriter<Message>& stream) {
    return calls_.WhileWriting(call, [&] { return stream.Write(message); })
               ? absl::OkStatus()
               : absl::CancelledError();
  }

  static absl::Status CheckOffset(uint64_t offset, uint64_t total_bytes) {
    if (offset <= total_bytes) return absl::OkStatus();
    return absl::OutOfRangeError(fmt::format("the trace has only {} bytes.", total_bytes));
  }

  absl::Status SendFile(Call& call, int fd, uint64_t offset,
                        grpc::ServerWriter<v1::TracePiece>& stream) {
    v1::TracePiece piece;
    piece.set_total_bytes(FileSize(fd));
    RETURN_IF_ERROR(CheckOffset(offset, piece.total_bytes()));
    for (; offset < piece.total_bytes(); offset += piece.data().size()) {
      piece.set_data(ReadAt(fd, offset, kPieceBytes));
      if (piece.data().empty())
        return absl::DataLossError("the daemon cannot read the trace. Check its disk.");
      RETURN_IF_ERROR(Send(call, piece, stream));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<UniqueFd> OpenTrace(ServerContext& context, const Call& call,
                                     const std::string& id) {
    return OnLoop<UniqueFd>(context, [this, caller = call.caller, id](const auto& reply) {
      reply(daemon_.catalog().OpenTrace(caller, id));
    });
  }

  static absl::Status ConvertToVersion1(ServerContext& context, int fd, const ByteSink& sink) {
    return store::WriteAsVersion1(fd, [&](std::string_view bytes) {
      return context.IsCancelled() ? absl::CancelledError() : sink(bytes);
    });
  }

  static absl::StatusOr<uint64_t> SizeAsVersion1(ServerContext& context, int fd) {
    uint64_t size = 0;
    RETURN_IF_ERROR(ConvertToVersion1(context, fd, [&](std::string_view bytes) {
      size += bytes.size();
      return absl::OkStatus();
    }));
    return size;
  }

  // The capture has ended either way, and a download would report what went wrong here.
  void StateSizeAsVersion1(ServerContext& context, const Call& call, v1::Capture& capture) {
    const absl::StatusOr<UniqueFd> file = OpenTrace(context, call, capture.id());
    if (file.ok() && store::IsNewerThanVersion1(file->get()))
      capture.set_bytes(SizeAsVersion1(context, file->get()).value_or(capture.bytes()));
  }

  // Converts the file twice, first for its size, so that a download takes no room on disk.
  absl::Status SendAsVersion1(ServerContext& context, Call& call, int fd, uint64_t offset,
                              grpc::ServerWriter<v1::TracePiece>& stream) {
    ASSIGN_OR_RETURN(const uint64_t size, SizeAsVersion1(context, fd));
    v1::TracePiece piece;
    piece.set_total_bytes(size);
    RETURN_IF_ERROR(CheckOffset(offset, piece.total_bytes()));
    std::string& data = *piece.mutable_data();
    const ByteSink send = [&](std::string_view bytes) {
      const size_t skipped = std::min<uint64_t>(offset, bytes.size());
      offset -= skipped;
      for (bytes.remove_prefix(skipped); data.size() + bytes.size() >= kPieceBytes; data.clear()) {
        const size_t room = kPieceBytes - data.size();
        data += bytes.substr(0, room);
        bytes.remove_prefix(room);
        RETURN_IF_ERROR(Send(call, piece, stream));
      }
      data += bytes;
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(ConvertToVersion1(context, fd, send));
    return data.empty() ? absl::OkStatus() : Send(call, piece, stream);
  }

  absl::Status Watch(ServerContext& context, Call& call, const v1::WatchActivityRequest& request,
                     grpc::ServerWriter<v1::Activity>& stream) {
    using std::chrono::microseconds;
    using std::chrono::steady_clock;
    const microseconds period =
        request.period_us() == 0
            ? 1s
            : std::max<microseconds>(microseconds(request.period_us()), kWatchSlice);
    // The first look only begins the watch.
    for (bool is_first = true;; is_first = false) {
      ASSIGN_OR_RETURN(const v1::Activity activity,
                       OnLoop<v1::Activity>(context, [this, request](const auto& reply) {
                         reply(daemon_.GetActivity(request));
                       }));
      if (!is_first) RETURN_IF_ERROR(Send(call, activity, stream));
      const auto next =
          steady_clock::now() + (is_first ? std::min<microseconds>(period, 1s) : period);
      while (steady_clock::now() < next) {
        if (context.IsCancelled()) return absl::CancelledError();
        std::this_thread::sleep_until(std::min(next, steady_clock::now() + kWatchSlice));
      }
      RETURN_IF_ERROR(CheckRights(context, call));
    }
  }

  // A reload may have taken the caller's rights away.
  absl::Status CheckRights(const ServerContext& context, const Call& call) {
    ASSIGN_OR_RETURN(const runtime::Caller now, doorkeeper_(context));
    if (now.user == call.caller.user) return absl::OkStatus();
    return absl::PermissionDeniedError("your rights have changed. Call again.");
  }

  absl::StatusOr<std::vector<v1::Job>> ReadJobs(ServerContext& context, const Call& call,
                                                const v1::ListJobsRequest& request) {
    ASSIGN_OR_RETURN(const history::JobFilter filter, history::JobFilter::Of(request.selector()));
    ASSIGN_OR_RETURN(
        const core::HistoryView view,
        OnLoop<core::HistoryView>(context, [this, caller = call.caller](const auto& reply) {
          reply(daemon_.ViewHistory(caller));
        }));
    // If the history is far behind, an answer without the last minute is better than none.
    view.is_up_to_date.wait_for(10s);
    const auto now = static_cast<uint64_t>(abi::ReadClockNs(CLOCK_REALTIME) / 1000);
    const uint64_t from = request.since_us() == 0 ? 0 : now - std::min(now, request.since_us());
    ASSIGN_OR_RETURN(history::Connection history, history::Connection::Open(view.file));
    return history::ReadJobs(history, filter, static_cast<int64_t>(from), view.running);
  }

  absl::Status Watch(ServerContext& context, Call& call, const v1::WatchIncidentsRequest& request,
                     grpc::ServerWriter<v1::Incident>& stream) {
    using Feed = const history::IncidentFeed*;
    ASSIGN_OR_RETURN(const history::JobFilter filter, history::JobFilter::Of(request.selector()));
    ASSIGN_OR_RETURN(const Feed feed, OnLoop<Feed>(context, [this](const auto& reply) {
                       reply(daemon_.FindIncidentFeed());
                     }));
    int64_t last = request.has_after_id() ? request.after_id() : feed->last_id();
    context.AddInitialMetadata("after-id", std::to_string(last));
    stream.SendInitialMetadata();
    while (!context.IsCancelled()) {
      for (const v1::Incident& incident : feed->After(last, kWatchSlice)) {
        RETURN_IF_ERROR(CheckRights(context, call));
        last = incident.id();
        if (filter.Takes(incident.uid(), incident.job()))
          RETURN_IF_ERROR(Send(call, incident, stream));
      }
    }
    return absl::CancelledError();
  }

  runtime::EventLoop& loop_;
  core::Daemon& daemon_;
  CallRegistry& calls_;
  Doorkeeper doorkeeper_;
  runtime::LogLimiter denials_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeRpcService(runtime::EventLoop& loop, core::Daemon& daemon,
                                              CallRegistry& calls, Doorkeeper doorkeeper) {
  return std::make_unique<Service>(loop, daemon, calls, std::move(doorkeeper));
}

}  // namespace tracerd::api
