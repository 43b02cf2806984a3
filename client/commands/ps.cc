#include "client/commands/commands.h"
#include "client/flags/selector_flags.h"
#include "client/fleet/agent_protocol.h"
#include "client/fleet/fleet.h"
#include "client/output/daemon_json.h"
#include "client/output/daemon_text.h"
#include "client/output/terminal.h"

namespace tracerd::commands {
namespace {

struct Flags {
  flags::SelectorFlags selector;
  bool json = false;
};

absl::StatusOr<int> ListProcesses(const Flags& flags) {
  ASSIGN_OR_RETURN(v1::Selector selector, flags::ToSelector(flags.selector));
  ASSIGN_OR_RETURN(fleet::Fleet fleet, fleet::Fleet::Reach(flags::ToTarget(flags.selector)));
  fleet.WaitForAgents();
  selector.set_job(fleet.job());
  ASSIGN_OR_RETURN(const auto lists, fleet.AskAll([&](const fleet::Host& host) {
    return host.daemon.ListProcesses(selector);
  }));
  v1::ListProcessesResponse all;
  for (const auto& [host, list] : lists) {
    for (const v1::Process& process : list.processes())
      fleet::NameHost(*all.add_processes() = process, *host);
    for (const v1::RefusedProcess& refused : list.refused())
      fleet::NameHost(*(*all.add_refused() = refused).mutable_process(), *host);
    // Such a daemon may be too old to list what it refuses.
    if (const absl::Status status = fleet::CheckRecordsOurAgent(host->status); !status.ok())
      output::Warn((fleet.is_local() ? "" : host->name + ": ") + MessageOf(status));
  }
  flags.json ? output::PrintJson(all, fleet.missing())
             : output::PrintProcesses(all, !fleet.is_local());
  return fleet.Conclude();
}

}  // namespace

void AddPsCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {
      .group = flags::kWhileRunning,
      .name = "ps",
      .purpose = "List the attached processes",
      .examples = "  tracectl ps\n  tracectl ps --host gpu[01-04]"};
  auto [command, flags] = line.Add(kHelp, ListProcesses);
  flags::AddSelector(command, flags.selector);
  command.AddJson(flags.json);
}

}  // namespace tracerd::commands
