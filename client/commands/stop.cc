// `start`, `stop`, `snapshot`, `get` and `rm`, on one host or many.
#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <set>

#include "client/tracectl/clock_offsets.h"
#include "client/tracectl/commands.h"
#include "client/tracectl/download.h"
#include "client/tracectl/host_memo.h"
#include "client/tracectl/json_output.h"
#include "client/tracectl/same_steps.h"
#include "client/tracectl/terminal.h"
#include "client/tracectl/text_output.h"
#include "trace/base/text.h"

namespace tracerd {
namespace {

using namespace std::chrono_literals;
using Parts = std::vector<Answer<v1::Capture>>;

// What one capture is called on all of its hosts. Longer than an id, so as never to be one.
std::string KeyFor(const Fleet& fleet, const std::string& given) {
  if (!given.empty() || fleet.is_local()) return ToValidUtf8(given);
  std::random_device random;
  return fmt::format("{:08x}{:04x}", random(), random() & 0xffff);
}

v1::Capture Combine(const Fleet& fleet, const Parts& parts) {
  v1::Capture whole = parts.front().value;
  if (fleet.is_local()) return whole;
  if (!whole.key().empty()) whole.set_id(whole.key());
  if (parts.size() > 1) whole.clear_host();
  whole.clear_warnings();
  for (const auto& [host, part] : parts) {
    for (const std::string& warning : part.warnings())
      whole.add_warnings(host->name + ": " + warning);
    if (&part == &parts.front().value) continue;
    if (part.state() == v1::Capture::STATE_INCOMPLETE) whole.set_state(part.state());
    if (part.end_reason() != whole.end_reason())
      whole.add_warnings(host->name + ": its part ended because " + part.end_reason());
    whole.set_processes(whole.processes() + part.processes());
    whole.set_events(whole.events() + part.events());
    whole.set_lost(whole.lost() + part.lost());
    whole.set_bytes(whole.bytes() + part.bytes());
    whole.set_duration_us(std::max(whole.duration_us(), part.duration_us()));
    whole.mutable_source_notes()->insert(part.source_notes().begin(), part.source_notes().end());
  }
  return whole;
}

absl::StatusOr<std::optional<OutputFile>> CreateOutputIfWanted(const std::string& path) {
  if (path.empty()) return std::optional<OutputFile>();
  ASSIGN_OR_RETURN(OutputFile file, CreateOutput(path));
  return std::optional(std::move(file));
}

absl::StatusOr<int> Deliver(Fleet& fleet, const Parts& parts, std::optional<OutputFile>& output,
                            const Options& options) {
  const v1::Capture capture = Combine(fleet, parts);
  if (!capture.key().empty()) fleet.Remember(capture.key());
  ReportTrouble(capture);
  if (output) RETURN_IF_ERROR(DownloadAll(fleet, parts, !options.no_align, *output));
  if (options.json) {
    PrintJson(capture, fleet.missing());
  } else if (output) {
    Inform(fmt::format("wrote {}: {}", output->path().string(), DescribeCapture(capture)));
  } else {
    PrintLine(stdout, fmt::format("{0}: {1}; `tracectl get {0} -o trace.trd` fetches it",
                                  capture.id(), DescribeCapture(capture)));
  }
  return fleet.Conclude();
}

// Left to themselves, ranks that hear of it on either side of a step's end would be one apart.
absl::Status AgreeOnFirstStep(Fleet& fleet, v1::StartCaptureRequest& request) {
  if ((request.steps() == 0 && request.skip_steps() == 0) || request.first_step() != 0 ||
      request.delay_us() != 0 || request.start_at_us() != 0 || !request.step_on().empty())
    return absl::OkStatus();
  const auto asked = std::chrono::steady_clock::now();
  ASSIGN_OR_RETURN(const auto lists, fleet.AskAll([&](const Host& host) {
    return host.daemon.ListProcesses(request.selector());
  }));
  const auto lead = 200ms + 3 * (std::chrono::steady_clock::now() - asked);
  std::vector<v1::Process> processes;
  for (const auto& [host, list] : lists)
    processes.insert(processes.end(), list.processes().begin(), list.processes().end());
  if (const uint64_t step = ChooseCommonStep(processes, static_cast<double>(lead / 1us));
      step != 0) {
    request.set_first_step(step + request.skip_steps());
    request.clear_skip_steps();
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Capture> StartOn(const Host& host, v1::StartCaptureRequest request) {
  if (request.start_at_us() != 0 && !host.name.empty()) {
    ASSIGN_OR_RETURN(const ClockOffset offset, MeasureClock(host.daemon));
    request.set_start_at_us(request.start_at_us() + offset.ahead / 1000);
  }
  return host.daemon.Start(request);
}

absl::StatusOr<v1::Capture> FindStored(const DaemonClient& daemon, const std::string& id,
                                       const std::string& job) {
  ASSIGN_OR_RETURN(std::vector<v1::Capture> captures, CapturesOfJob(daemon, job));
  if (id.empty() && !captures.empty()) return captures.front();
  const std::string name = ToValidUtf8(id);
  if (const auto found = std::ranges::find(captures, name, &v1::Capture::id);
      found != captures.end())
    return *found;
  // Keys are unique only for one owner, and an operator sees everyone's.
  std::erase_if(captures, [&](const v1::Capture& each) { return each.key() != name; });
  const auto operators = std::ranges::find(captures, false, &v1::Capture::has_owner_uid);
  if (operators != captures.end()) return *operators;
  if (captures.size() == 1) return captures.front();
  if (!captures.empty()) {
    return absl::FailedPreconditionError(fmt::format(
        "several users have a capture with the key \"{}\". `tracectl list` shows the ids.", name));
  }
  return absl::NotFoundError(
      id.empty()
          ? fmt::format("job \"{}\" has no capture here. `tracectl list` shows the jobs.", job)
          : fmt::format("there is no capture \"{:.128}\". `tracectl list` shows the ids.", id));
}

using Stopped = std::vector<Answer<v1::StopCaptureResponse>>;

// Or a script whose `start` failed would be handed an old trace. A part that its host's restart
// ended is no old one if the other parts still ran.
absl::StatusOr<Stopped> WithoutOldCaptures(Fleet& fleet, const Stopped& answers) {
  std::set<std::string> running_keys;
  for (const auto& [host, response] : answers) {
    if (!response.is_repeat() && !response.capture().key().empty())
      running_keys.insert(response.capture().key());
  }
  return fleet.AskAll([&](const Host& host) -> absl::StatusOr<v1::StopCaptureResponse> {
    const auto& response = std::ranges::find(answers, &host, &Stopped::value_type::host)->value;
    if (!response.is_repeat() || running_keys.contains(response.capture().key())) return response;
    return absl::NotFoundError(fmt::format(
        "no capture is running. The newest, {0}, had already ended; `tracectl get {0}` fetches it.",
        response.capture().id()));
  });
}

absl::StatusOr<int> StopAll(Fleet& fleet) {
  ASSIGN_OR_RETURN(const auto counts, fleet.AskAll([&](const Host& host) -> absl::StatusOr<size_t> {
    size_t count = 0;
    for (const v1::Capture& capture : host.status.running()) {
      if (capture.job() != fleet.job()) continue;
      v1::StopCaptureRequest request;
      request.set_id(capture.id());
      RETURN_IF_ERROR(host.daemon.Stop(request).status());
      ++count;
    }
    return count;
  }));
  size_t total = 0;
  for (const auto& [host, count] : counts) total += count;
  Inform("stopped " + Plural(total, "capture"));
  return fleet.Conclude();
}

}  // namespace

absl::StatusOr<int> Start(const Options& options) {
  ASSIGN_OR_RETURN(v1::StartCaptureRequest request, ToRequest(options.capture));
  ASSIGN_OR_RETURN(Fleet fleet, Fleet::Reach(options));
  fleet.WaitForAgents();
  request.mutable_selector()->set_job(fleet.job());
  request.set_key(KeyFor(fleet, options.capture.key));
  RETURN_IF_ERROR(AgreeOnFirstStep(fleet, request));
  ASSIGN_OR_RETURN(const Parts parts,
                   fleet.AskAll([&](const Host& host) { return StartOn(host, request); }));
  const v1::Capture capture = Combine(fleet, parts);
  fleet.Remember(capture.id());
  options.json ? PrintJson(capture, fleet.missing()) : PrintLine(stdout, capture.id());
  if (isatty(STDERR_FILENO) != 0) {
    Inform(fmt::format("{}{}; `tracectl stop {} -o trace.trd` saves it",
                       request.delay_us() != 0 || request.start_at_us() != 0
                           ? "the capture waits for its time"
                           : "capturing " + Plural(capture.processes(), "process"),
                       fleet.is_local() ? "" : " on " + Plural(parts.size(), "host"),
                       capture.id()));
  }
  ReportTrouble(capture);
  return fleet.Conclude();
}

absl::StatusOr<int> Stop(const Options& options) {
  if (options.all && (options.capture.job.empty() || !options.id.empty() ||
                      !options.output.empty() || options.json))
    return UsageError("--all needs --job, and takes no ID, -o or --json.");
  ASSIGN_OR_RETURN(Fleet fleet, Fleet::Reach(options, options.id));
  if (options.all) return StopAll(fleet);
  ASSIGN_OR_RETURN(std::optional<OutputFile> output, CreateOutputIfWanted(options.output));
  v1::StopCaptureRequest request;
  request.set_id(ToValidUtf8(options.id));
  request.set_job(fleet.job());
  ASSIGN_OR_RETURN(Stopped answers,
                   fleet.AskAll([&](const Host& host) { return host.daemon.Stop(request); }));
  if (options.id.empty() && output) {
    ASSIGN_OR_RETURN(answers, WithoutOldCaptures(fleet, answers));
  }
  Parts parts;
  for (const auto& [host, response] : answers) parts.push_back({host, response.capture()});
  if (std::ranges::all_of(answers, [](const auto& answer) { return answer.value.had_ended(); }))
    Inform(fmt::format("capture {} had already ended", Combine(fleet, parts).id()));
  return Deliver(fleet, parts, output, options);
}

absl::StatusOr<int> TakeSnapshot(const Options& options) {
  v1::TakeSnapshotRequest request;
  ASSIGN_OR_RETURN(*request.mutable_selector(), ToSelector(options.capture));
  ASSIGN_OR_RETURN(Fleet fleet, Fleet::Reach(options, "", Fleet::Private::kYes));
  ASSIGN_OR_RETURN(std::optional<OutputFile> output, CreateOutputIfWanted(options.output));
  request.mutable_selector()->set_job(fleet.job());
  request.set_key(KeyFor(fleet, options.capture.key));
  ASSIGN_OR_RETURN(const Parts parts, fleet.AskAll([&](const Host& host) {
    return host.daemon.TakeSnapshot(request);
  }));
  return Deliver(fleet, parts, output, options);
}

absl::StatusOr<int> Get(const Options& options) {
  if (options.id.empty() && options.capture.job.empty())
    return UsageError("give an ID or --job. `tracectl list` shows both.");
  ASSIGN_OR_RETURN(Fleet fleet, Fleet::Reach(options, options.id));
  ASSIGN_OR_RETURN(const Parts parts, fleet.AskAll([&](const Host& host) {
    return FindStored(host.daemon, options.id, fleet.job());
  }));
  if (options.id.empty()) {
    const v1::Capture newest = Combine(fleet, parts);
    Inform(fmt::format("{} is the newest: {}", newest.id(), DescribeCapture(newest)));
  }
  ASSIGN_OR_RETURN(OutputFile output,
                   CreateOutput(options.output.empty() ? "trace.trd" : options.output));
  RETURN_IF_ERROR(DownloadAll(fleet, parts, !options.no_align, output));
  Inform("wrote " + output.path().string());
  return fleet.Conclude();
}

absl::StatusOr<int> Remove(const Options& options) {
  int code = 0;
  for (const std::string& id : options.ids) {
    ASSIGN_OR_RETURN(Fleet fleet, Fleet::Reach(options, id));
    const auto remove = [&](const Host& host) -> absl::StatusOr<bool> {
      RETURN_IF_ERROR(host.daemon.Delete(id));
      return true;
    };
    RETURN_IF_ERROR(fleet.AskAll(remove).status());
    if (fleet.missing().empty()) ForgetHosts(id);
    code = std::max(code, fleet.Conclude());
  }
  return code;
}

}  // namespace tracerd
