#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "client/commands/commands.h"
#include "client/flags/selector_flags.h"
#include "client/fleet/capture_parts.h"
#include "client/fleet/download.h"
#include "client/fleet/fleet.h"
#include "client/output/daemon_text.h"
#include "client/output/terminal.h"

namespace tracerd::commands {
namespace {

struct Flags {
  std::string id;
  fleet::Target target;
  bool no_align = false;
  std::string output;
};

absl::StatusOr<v1::Capture> FindStored(const fleet::DaemonClient& daemon, const std::string& id,
                                       const std::string& job) {
  ASSIGN_OR_RETURN(std::vector<v1::Capture> captures, fleet::CapturesOfJob(daemon, job));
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

absl::StatusOr<int> Get(const Flags& flags) {
  if (flags.id.empty() && flags.target.job.empty())
    return UsageError("give an ID or --job. `tracectl list` shows both.");
  ASSIGN_OR_RETURN(fleet::Fleet fleet, fleet::Fleet::Reach(flags.target, flags.id));
  ASSIGN_OR_RETURN(const fleet::Parts parts, fleet.AskAll([&](const fleet::Host& host) {
    return FindStored(host.daemon, flags.id, fleet.job());
  }));
  if (flags.id.empty()) {
    const v1::Capture newest = fleet::Combine(fleet, parts);
    output::Inform(
        fmt::format("{} is the newest: {}", newest.id(), output::DescribeCapture(newest)));
  }
  ASSIGN_OR_RETURN(OutputFile output,
                   fleet::CreateOutput(flags.output.empty() ? "trace.trd" : flags.output));
  RETURN_IF_ERROR(fleet::DownloadAll(fleet, parts, !flags.no_align, output));
  output::Inform("wrote " + output.path().string());
  return fleet.Conclude();
}

}  // namespace

void AddGetCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {
      .group = flags::kWhileRunning,
      .name = "get",
      .purpose = "Download a capture",
      .examples = "  tracectl get 3f9a01c7 -o t.trd\n  tracectl get --job 8812"};
  auto [command, flags] = line.Add(kHelp, Get);
  command.AddText("ID", "", flags.id, "From `tracectl list`");
  flags::AddJob(command, flags.target, "The newest of this job's");
  command.AddNoAlign(flags.no_align);
  command.AddOutput(flags.output, "A file, in a format of `export` (default: trace.trd)");
}

}  // namespace tracerd::commands
