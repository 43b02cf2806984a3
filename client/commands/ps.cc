#include "client/commands/commands.h"
#include "client/flags/selector_flags.h"
#include "client/fleet/fleet.h"
#include "client/output/daemon_json.h"
#include "client/output/daemon_text.h"

namespace tracerd {
namespace {

struct Flags {
  SelectorFlags selector;
  bool json = false;
};

absl::StatusOr<int> ListProcesses(const Flags& flags) {
  ASSIGN_OR_RETURN(v1::Selector selector, ToSelector(flags.selector));
  ASSIGN_OR_RETURN(Fleet fleet, Fleet::Reach(ToTarget(flags.selector)));
  fleet.WaitForAgents();
  selector.set_job(fleet.job());
  ASSIGN_OR_RETURN(const auto lists, fleet.AskAll([&](const Host& host) {
    return host.daemon.ListProcesses(selector);
  }));
  v1::ListProcessesResponse all;
  for (const auto& [host, list] : lists) {
    for (const v1::Process& process : list.processes())
      NameHost(*all.add_processes() = process, *host);
  }
  flags.json ? PrintJson(all, fleet.missing()) : PrintProcesses(all, !fleet.is_local());
  return fleet.Conclude();
}

}  // namespace

void AddPsCommand(CommandLine& line) {
  constexpr CommandHelp kHelp = {.group = kWhileRunning,
                                 .name = "ps",
                                 .purpose = "List the attached processes",
                                 .examples = "  tracectl ps\n  tracectl ps --host gpu[01-04]"};
  auto [command, flags] = line.Add(kHelp, ListProcesses);
  AddSelector(command, flags.selector);
  command.AddJson(flags.json);
}

}  // namespace tracerd
