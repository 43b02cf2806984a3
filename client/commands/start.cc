#include <absl/time/time.h>
#include <fmt/format.h>
#include <unistd.h>

#include "base/amounts.h"
#include "base/text.h"
#include "client/commands/commands.h"
#include "client/flags/capture_flags.h"
#include "client/flags/selector_flags.h"
#include "client/fleet/capture_parts.h"
#include "client/fleet/clock_offsets.h"
#include "client/fleet/fleet.h"
#include "client/fleet/same_steps.h"
#include "client/output/daemon_json.h"
#include "client/output/daemon_text.h"
#include "client/output/terminal.h"

namespace tracerd::commands {
namespace {

struct Flags {
  flags::CaptureFlags capture;
  std::string at;
  std::string first_step;
  bool wait = false;
  std::string key;
  flags::SelectorFlags selector;
  bool json = false;
};

using namespace std::chrono_literals;

// In microseconds since the epoch; 0 if the flag was not given.
absl::StatusOr<int64_t> ParseInstant(const char* flag, const std::string& text) {
  if (text.empty()) return 0;
  for (const char* format : {"%Y-%m-%d%ET%H:%M:%E*S%Ez", "%Y-%m-%d%ET%H:%M:%E*S",
                             "%Y-%m-%d %H:%M:%E*S", "%Y-%m-%d%ET%H:%M", "%Y-%m-%d %H:%M", "@%s"}) {
    absl::Time time;
    if (absl::ParseTime(format, text, absl::LocalTimeZone(), &time, nullptr) &&
        time > absl::UnixEpoch() && time < absl::FromUnixSeconds(int64_t{1} << 33))
      return absl::ToUnixMicros(time);
  }
  return UsageError(fmt::format(
      "{} cannot be \"{}\". Write it like 2030-01-31T18:00:00, or @ and the seconds since 1970.",
      flag, text));
}

absl::StatusOr<v1::StartCaptureRequest> ToStartRequest(const Flags& flags) {
  ASSIGN_OR_RETURN(v1::StartCaptureRequest request, flags::ToRequest(flags.capture));
  ASSIGN_OR_RETURN(const uint64_t first_step,
                   AsUsage(ParseCount("--first-step", flags.first_step, 0)));
  request.set_first_step(first_step);
  ASSIGN_OR_RETURN(const int64_t start_at, ParseInstant("--at", flags.at));
  request.set_start_at_us(start_at);
  request.set_wait_for_processes(flags.wait);
  ASSIGN_OR_RETURN(*request.mutable_selector(), flags::ToSelector(flags.selector));
  return request;
}

// Left to themselves, ranks that hear of it on either side of a step's end would be one apart.
absl::Status AgreeOnFirstStep(fleet::Fleet& fleet, v1::StartCaptureRequest& request) {
  if ((request.steps() == 0 && request.skip_steps() == 0) || request.first_step() != 0 ||
      request.delay_us() != 0 || request.start_at_us() != 0 || !request.step_on().empty())
    return absl::OkStatus();
  const auto asked = std::chrono::steady_clock::now();
  ASSIGN_OR_RETURN(const auto lists, fleet.AskAll([&](const fleet::Host& host) {
    return host.daemon.ListProcesses(request.selector());
  }));
  const auto lead = 200ms + 3 * (std::chrono::steady_clock::now() - asked);
  std::vector<v1::Process> processes;
  for (const auto& [host, list] : lists)
    processes.insert(processes.end(), list.processes().begin(), list.processes().end());
  if (const uint64_t step = fleet::ChooseCommonStep(processes, static_cast<double>(lead / 1us));
      step != 0) {
    request.set_first_step(step + request.skip_steps());
    request.clear_skip_steps();
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Capture> StartOn(const fleet::Host& host, v1::StartCaptureRequest request) {
  if (request.start_at_us() != 0 && !host.name.empty()) {
    ASSIGN_OR_RETURN(const fleet::ClockOffset offset, fleet::MeasureClock(host.daemon));
    request.set_start_at_us(request.start_at_us() + offset.ahead / 1000);
  }
  return host.daemon.Start(request);
}

absl::StatusOr<int> Start(const Flags& flags) {
  ASSIGN_OR_RETURN(v1::StartCaptureRequest request, ToStartRequest(flags));
  ASSIGN_OR_RETURN(fleet::Fleet fleet, fleet::Fleet::Reach(flags::ToTarget(flags.selector)));
  fleet.WaitForAgents();
  request.mutable_selector()->set_job(fleet.job());
  request.set_key(fleet::KeyFor(fleet, flags.key));
  RETURN_IF_ERROR(AgreeOnFirstStep(fleet, request));
  ASSIGN_OR_RETURN(const fleet::Parts parts,
                   fleet.AskAll([&](const fleet::Host& host) { return StartOn(host, request); }));
  const v1::Capture capture = fleet::Combine(fleet, parts);
  fleet.Remember(capture.id());
  flags.json ? output::PrintJson(capture, fleet.missing())
             : output::PrintLine(stdout, capture.id());
  if (isatty(STDERR_FILENO) != 0) {
    output::Inform(fmt::format("{}{}; `tracectl stop {} -o trace.trd` saves it",
                               request.delay_us() != 0 || request.start_at_us() != 0
                                   ? "the capture waits for its time"
                                   : "capturing " + Plural(capture.processes(), "process"),
                               fleet.is_local() ? "" : " on " + Plural(parts.size(), "host"),
                               capture.id()));
  }
  output::ReportTrouble(capture);
  return fleet.Conclude();
}

}  // namespace

void AddStartCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {
      .group = flags::kWhileRunning,
      .name = "start",
      .purpose = "Start a capture of running jobs, and print its id",
      .examples =
          "  tracectl start --pid 4121 --steps 5\n"
          "  id=$(tracectl start --job 8812); sleep 10; tracectl stop $id -o t.trd"};
  auto [command, flags] = line.Add(kHelp, Start);
  flags::AddCaptureFlags(command, flags.capture);
  command.AddText("--at", "TIME", flags.at, "Begin then, such as 2030-01-31T18:00:00")
      .Excludes("--delay");
  command.AddText("--first-step", "N", flags.first_step, "Begin with the step of this number")
      .Excludes("--skip-steps")
      .Excludes("--step-on");
  command.AddSwitch("--wait", flags.wait, "Start even if no process matches yet");
  flags::AddKey(command, flags.key);
  flags::AddSelector(command, flags.selector);
  command.AddJson(flags.json);
}

}  // namespace tracerd::commands
