#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "client/commands/commands.h"
#include "client/flags/selector_flags.h"
#include "client/fleet/capture_parts.h"
#include "client/fleet/fleet.h"
#include "client/output/terminal.h"
#include "proto/capture_job.h"

namespace tracerd::commands {
namespace {

struct Flags {
  std::string id;
  fleet::Target target;
  bool all = false;
  fleet::Delivery delivery;
};

using Stopped = std::vector<fleet::Answer<v1::StopCaptureResponse>>;

// Leaves out captures that had already ended, or a script whose `start` failed would be handed an
// old trace. A part that its host's restart ended is kept if the other parts still ran.
absl::StatusOr<Stopped> WithoutOldCaptures(fleet::Fleet& fleet, const Stopped& answers) {
  std::set<std::string> running_keys;
  for (const auto& [host, response] : answers) {
    if (!response.is_repeat() && !response.capture().key().empty())
      running_keys.insert(response.capture().key());
  }
  return fleet.AskAll([&](const fleet::Host& host) -> absl::StatusOr<v1::StopCaptureResponse> {
    const auto& response = std::ranges::find(answers, &host, &Stopped::value_type::host)->value;
    if (!response.is_repeat() || running_keys.contains(response.capture().key())) return response;
    return absl::NotFoundError(fmt::format(
        "no capture is running. The newest, {0}, had already ended; `tracectl get {0}` fetches it.",
        response.capture().id()));
  });
}

absl::StatusOr<int> StopAll(fleet::Fleet& fleet) {
  ASSIGN_OR_RETURN(const auto counts,
                   fleet.AskAll([&](const fleet::Host& host) -> absl::StatusOr<size_t> {
                     size_t count = 0;
                     for (const v1::Capture& capture : host.status.running()) {
                       if (!v1::IsOfJob(capture, fleet.job())) continue;
                       v1::StopCaptureRequest request;
                       request.set_id(capture.id());
                       RETURN_IF_ERROR(host.daemon.Stop(request).status());
                       ++count;
                     }
                     return count;
                   }));
  size_t total = 0;
  for (const auto& [host, count] : counts) total += count;
  output::Inform("stopped " + Plural(total, "capture"));
  return fleet.Conclude();
}

absl::StatusOr<int> Stop(const Flags& flags) {
  if (flags.all && (flags.target.job.empty() || !flags.id.empty() ||
                    !flags.delivery.output.empty() || flags.delivery.json))
    return UsageError("--all needs --job, and takes no ID, -o or --json.");
  ASSIGN_OR_RETURN(fleet::Fleet fleet, fleet::Fleet::Reach(flags.target, flags.id));
  if (flags.all) return StopAll(fleet);
  ASSIGN_OR_RETURN(std::optional<OutputFile> output,
                   fleet::CreateOutputIfWanted(flags.delivery.output));
  v1::StopCaptureRequest request;
  request.set_id(ToValidUtf8(flags.id));
  request.set_job(fleet.job());
  ASSIGN_OR_RETURN(Stopped answers, fleet.AskAll([&](const fleet::Host& host) {
    return host.daemon.Stop(request);
  }));
  if (flags.id.empty() && output) {
    ASSIGN_OR_RETURN(answers, WithoutOldCaptures(fleet, answers));
  }
  fleet::Parts parts;
  for (const auto& [host, response] : answers) parts.push_back({host, response.capture()});
  if (std::ranges::all_of(answers, [](const auto& answer) { return answer.value.had_ended(); }))
    output::Inform(fmt::format("capture {} had already ended", fleet::Combine(fleet, parts).id()));
  return fleet::Deliver(fleet, parts, output, flags.delivery);
}

}  // namespace

void AddStopCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {.group = flags::kWhileRunning,
                                        .name = "stop",
                                        .purpose = "End a capture",
                                        .examples = "  tracectl stop -o t.trd"};
  auto [command, flags] = line.Add(kHelp, Stop);
  command.AddText("ID", "", flags.id, "Default: the only running capture, or else the newest");
  command.AddOutput(flags.delivery.output, "Also save it, in a format of `export`");
  flags::AddJob(command, flags.target, "Choose among this job's captures");
  command.AddSwitch("--all", flags.all, "End every running capture of --job");
  command.AddNoAlign(flags.delivery.no_align);
  command.AddJson(flags.delivery.json);
}

}  // namespace tracerd::commands
