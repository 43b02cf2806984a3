#include <span>

#include "client/commands/commands.h"
#include "client/flags/selector_flags.h"
#include "client/fleet/fleet.h"
#include "client/output/daemon_json.h"
#include "client/output/daemon_text.h"
#include "client/output/terminal.h"

namespace tracerd::commands {
namespace {

struct Flags {
  fleet::Target target;
  bool json = false;
};

absl::StatusOr<int> ShowStatus(const Flags& flags) {
  ASSIGN_OR_RETURN(fleet::Fleet fleet, fleet::Fleet::Reach(flags.target));
  ASSIGN_OR_RETURN(auto answers, fleet.AskAll([](const fleet::Host& host) {
    return absl::StatusOr<v1::GetStatusResponse>(host.status);
  }));
  std::vector<output::DaemonStatus> all;
  for (auto& [host, status] : answers) {
    fleet::NameHost(status, *host);
    all.push_back({status, host->daemon.runtime_dir()});
  }
  if (flags.json) output::PrintJson(all, fleet.missing());
  for (const output::DaemonStatus& daemon :
       flags.json ? std::span<const output::DaemonStatus>() : all) {
    if (&daemon != &all.front()) output::PrintLine(stdout, "");
    output::PrintStatus(daemon.status, daemon.runtime_dir);
  }
  return fleet.Conclude();
}

}  // namespace

void AddStatusCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {.group = flags::kWhileRunning,
                                        .name = "status",
                                        .purpose = "Show the daemon and its running captures",
                                        .examples = "  tracectl status --json"};
  auto [command, flags] = line.Add(kHelp, ShowStatus);
  flags::AddHosts(command, flags.target.hosts);
  command.AddJson(flags.json);
}

}  // namespace tracerd::commands
