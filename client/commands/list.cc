#include "client/commands/commands.h"
#include "client/flags/selector_flags.h"
#include "client/fleet/fleet.h"
#include "client/output/daemon_json.h"
#include "client/output/daemon_text.h"

namespace tracerd::commands {
namespace {

struct Flags {
  fleet::Target target;
  bool json = false;
};

absl::StatusOr<int> List(const Flags& flags) {
  ASSIGN_OR_RETURN(fleet::Fleet fleet, fleet::Fleet::Reach(flags.target));
  ASSIGN_OR_RETURN(const auto lists, fleet.AskAll([&](const fleet::Host& host) {
    return fleet::CapturesOfJob(host.daemon, fleet.job());
  }));
  std::vector<v1::Capture> all;
  for (const auto& [host, list] : lists) {
    for (const v1::Capture& capture : list) fleet::NameHost(all.emplace_back(capture), *host);
  }
  flags.json ? output::PrintJson(all, fleet.missing())
             : output::PrintCaptures(all, !fleet.is_local());
  return fleet.Conclude();
}

}  // namespace

void AddListCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {.group = flags::kWhileRunning,
                                        .name = "list",
                                        .purpose = "List the captures and snapshots",
                                        .examples = "  tracectl list --job 8812"};
  auto [command, flags] = line.Add(kHelp, List);
  flags::AddJob(command, flags.target, "Only this job's");
  command.AddJson(flags.json);
}

}  // namespace tracerd::commands
