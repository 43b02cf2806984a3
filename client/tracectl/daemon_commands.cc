#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include "client/tracectl/commands.h"
#include "client/tracectl/download.h"
#include "client/tracectl/json_output.h"
#include "client/tracectl/terminal.h"
#include "client/tracectl/text_output.h"
#include "trace/base/text.h"

namespace tracerd {
namespace {

using namespace std::chrono_literals;

// Agents look for a new daemon at least once a second.
constexpr int64_t kAttachTimeUs = 1'200'000;

// So that a command just after the daemon's start sees every job that was there before it.
absl::StatusOr<DaemonClient> FindSettledDaemon() {
  ASSIGN_OR_RETURN(DaemonClient daemon, DaemonClient::Find());
  ASSIGN_OR_RETURN(const v1::GetStatusResponse status, daemon.GetStatus());
  std::this_thread::sleep_for((kAttachTimeUs - status.uptime_us()) * 1us);
  return daemon;
}

absl::StatusOr<std::optional<OutputFile>> CreateOutputIfWanted(const std::string& path) {
  if (path.empty()) return std::optional<OutputFile>();
  ASSIGN_OR_RETURN(OutputFile file, CreateOutput(path));
  return std::optional(std::move(file));
}

absl::Status Deliver(const DaemonClient& daemon, const v1::Capture& capture,
                     std::optional<OutputFile>& output, bool as_json) {
  ReportTrouble(capture);
  if (output) RETURN_IF_ERROR(Download(daemon, capture.id(), *output));
  if (as_json) {
    PrintJson(capture);
  } else if (output) {
    Inform(fmt::format("wrote {}: {}", output->path().string(), DescribeCapture(capture)));
  } else {
    PrintLine(stdout, fmt::format("{0}: {1}; `tracectl get {0} -o trace.trd` fetches it",
                                  capture.id(), DescribeCapture(capture)));
  }
  return absl::OkStatus();
}

// Newest first.
absl::StatusOr<std::vector<v1::Capture>> CapturesOfJob(const DaemonClient& daemon,
                                                       const std::string& job) {
  ASSIGN_OR_RETURN(std::vector<v1::Capture> captures, daemon.ListCaptures());
  std::erase_if(captures, [&](const v1::Capture& capture) {
    return !job.empty() && capture.job() != ToValidUtf8(job);
  });
  std::ranges::stable_sort(captures, std::greater(), [](const v1::Capture& capture) {
    return capture.start_us() + (capture.trigger().empty() ? 0 : capture.duration_us());
  });
  return captures;
}

}  // namespace

absl::Status TakeSnapshot(const Options& options) {
  v1::TakeSnapshotRequest request;
  ASSIGN_OR_RETURN(*request.mutable_selector(), ToSelector(options.capture));
  ASSIGN_OR_RETURN(const DaemonClient daemon, DaemonClient::FindToLookAt());
  ASSIGN_OR_RETURN(std::optional<OutputFile> output, CreateOutputIfWanted(options.output));
  ASSIGN_OR_RETURN(const v1::Capture capture, daemon.TakeSnapshot(request));
  return Deliver(daemon, capture, output, options.json);
}

absl::Status Ps(const Options& options) {
  ASSIGN_OR_RETURN(const DaemonClient daemon, FindSettledDaemon());
  ASSIGN_OR_RETURN(const v1::ListProcessesResponse response, daemon.ListProcesses());
  options.json ? PrintJson(response) : PrintProcesses(response);
  return absl::OkStatus();
}

absl::Status Start(const Options& options) {
  ASSIGN_OR_RETURN(const v1::StartCaptureRequest request, ToRequest(options.capture));
  ASSIGN_OR_RETURN(const DaemonClient daemon, FindSettledDaemon());
  ASSIGN_OR_RETURN(const v1::Capture capture, daemon.Start(request));
  options.json ? PrintJson(capture) : PrintLine(stdout, capture.id());
  if (isatty(STDERR_FILENO) != 0) {
    Inform(fmt::format("{}; `tracectl stop {} -o trace.trd` saves it",
                       request.delay_us() != 0
                           ? "the capture waits for its delay"
                           : "capturing " + Plural(capture.processes(), "process"),
                       capture.id()));
  }
  ReportTrouble(capture);
  return absl::OkStatus();
}

absl::Status Stop(const Options& options) {
  ASSIGN_OR_RETURN(const DaemonClient daemon, DaemonClient::Find());
  ASSIGN_OR_RETURN(std::optional<OutputFile> output, CreateOutputIfWanted(options.output));
  v1::StopCaptureRequest request;
  request.set_id(ToValidUtf8(options.id));
  ASSIGN_OR_RETURN(const v1::StopCaptureResponse response, daemon.Stop(request));
  const v1::Capture& capture = response.capture();
  // Or a script whose `start` failed would be handed an old trace.
  if (response.is_repeat() && options.id.empty() && output) {
    return absl::FailedPreconditionError(fmt::format(
        "no capture is running. The newest, {0}, had already ended; `tracectl get {0}` fetches it.",
        capture.id()));
  }
  if (response.had_ended()) Inform(fmt::format("capture {} had already ended", capture.id()));
  return Deliver(daemon, capture, output, options.json);
}

absl::Status ShowStatus(const Options& options) {
  ASSIGN_OR_RETURN(const DaemonClient daemon, DaemonClient::Find());
  ASSIGN_OR_RETURN(const v1::GetStatusResponse status, daemon.GetStatus());
  options.json ? PrintJson(status, daemon.runtime_dir())
               : PrintStatus(status, daemon.runtime_dir());
  return absl::OkStatus();
}

absl::Status List(const Options& options) {
  ASSIGN_OR_RETURN(const DaemonClient daemon, DaemonClient::Find());
  ASSIGN_OR_RETURN(const std::vector<v1::Capture> captures,
                   CapturesOfJob(daemon, options.capture.job));
  options.json ? PrintJson(captures) : PrintCaptures(captures);
  return absl::OkStatus();
}

absl::Status Get(const Options& options) {
  const std::string& job = options.capture.job;
  if (options.id.empty() == job.empty())
    return UsageError("give either an ID or --job. `tracectl list` shows both.");
  ASSIGN_OR_RETURN(const DaemonClient daemon, DaemonClient::Find());
  std::string id = options.id;
  if (id.empty()) {
    ASSIGN_OR_RETURN(const std::vector<v1::Capture> captures, CapturesOfJob(daemon, job));
    if (captures.empty()) {
      return absl::NotFoundError(
          fmt::format("job \"{}\" has no capture here. `tracectl list` shows the jobs.", job));
    }
    id = captures.front().id();
    Inform(fmt::format("{} is the newest of {}: {}", id, Plural(captures.size(), "capture"),
                       DescribeCapture(captures.front())));
  }
  ASSIGN_OR_RETURN(OutputFile output,
                   CreateOutput(options.output.empty() ? "trace.trd" : options.output));
  RETURN_IF_ERROR(Download(daemon, id, output));
  Inform("wrote " + output.path().string());
  return absl::OkStatus();
}

absl::Status Remove(const Options& options) {
  ASSIGN_OR_RETURN(const DaemonClient daemon, DaemonClient::Find());
  for (const std::string& id : options.ids) RETURN_IF_ERROR(daemon.Delete(id));
  return absl::OkStatus();
}

}  // namespace tracerd
