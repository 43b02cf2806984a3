#include <span>

#include "client/commands/commands.h"
#include "client/flags/selector_flags.h"
#include "client/fleet/fleet.h"
#include "client/output/daemon_json.h"
#include "client/output/daemon_text.h"
#include "client/output/terminal.h"

namespace tracerd {
namespace {

struct Flags {
  Target target;
  bool json = false;
};

absl::StatusOr<int> ShowStatus(const Flags& flags) {
  ASSIGN_OR_RETURN(Fleet fleet, Fleet::Reach(flags.target));
  ASSIGN_OR_RETURN(auto answers, fleet.AskAll([](const Host& host) {
    return absl::StatusOr<v1::GetStatusResponse>(host.status);
  }));
  std::vector<DaemonStatus> all;
  for (auto& [host, status] : answers) {
    NameHost(status, *host);
    all.push_back({status, host->daemon.runtime_dir()});
  }
  if (flags.json) PrintJson(all, fleet.missing());
  for (const DaemonStatus& daemon : flags.json ? std::span<const DaemonStatus>() : all) {
    if (&daemon != &all.front()) PrintLine(stdout, "");
    PrintStatus(daemon.status, daemon.runtime_dir);
  }
  return fleet.Conclude();
}

}  // namespace

void AddStatusCommand(CommandLine& line) {
  constexpr CommandHelp kHelp = {.group = kWhileRunning,
                                 .name = "status",
                                 .purpose = "Show the daemon and its running captures",
                                 .examples = "  tracectl status --json"};
  auto [command, flags] = line.Add(kHelp, ShowStatus);
  AddHosts(command, flags.target.hosts);
  command.AddJson(flags.json);
}

}  // namespace tracerd
