#include <algorithm>

#include "client/commands/commands.h"
#include "client/flags/selector_flags.h"
#include "client/fleet/fleet.h"
#include "client/fleet/host_memo.h"

namespace tracerd::commands {
namespace {

struct Flags {
  std::vector<std::string> ids;
  fleet::Target target;
};

absl::StatusOr<int> Remove(const Flags& flags) {
  int code = 0;
  for (const std::string& id : flags.ids) {
    ASSIGN_OR_RETURN(fleet::Fleet fleet, fleet::Fleet::Reach(flags.target, id));
    const auto remove = [&](const fleet::Host& host) -> absl::StatusOr<bool> {
      RETURN_IF_ERROR(host.daemon.Delete(id));
      return true;
    };
    RETURN_IF_ERROR(fleet.AskAll(remove).status());
    if (fleet.missing().empty()) fleet::ForgetHosts(id);
    code = std::max(code, fleet.Conclude());
  }
  return code;
}

}  // namespace

void AddRmCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {.group = flags::kWhileRunning,
                                        .name = "rm",
                                        .purpose = "Delete captures",
                                        .examples = "  tracectl rm 3f9a01c7"};
  auto [command, flags] = line.Add(kHelp, Remove);
  command.AddTexts("ID", "", flags.ids, "From `tracectl list`").Required();
  flags::AddHosts(command, flags.target.hosts);
}

}  // namespace tracerd::commands
