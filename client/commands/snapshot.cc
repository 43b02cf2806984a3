#include "client/commands/commands.h"
#include "client/flags/capture_flags.h"
#include "client/flags/selector_flags.h"
#include "client/fleet/capture_parts.h"
#include "client/fleet/fleet.h"

namespace tracerd::commands {
namespace {

struct Flags {
  flags::SelectorFlags selector;
  std::string key;
  bool only_if_failed = false;
  fleet::Delivery delivery;
};

absl::StatusOr<int> TakeSnapshot(const Flags& flags) {
  v1::TakeSnapshotRequest request;
  ASSIGN_OR_RETURN(*request.mutable_selector(), flags::ToSelector(flags.selector));
  ASSIGN_OR_RETURN(fleet::Fleet fleet, fleet::Fleet::Reach(flags::ToTarget(flags.selector), "",
                                                           fleet::Fleet::Private::kYes));
  ASSIGN_OR_RETURN(std::optional<OutputFile> output,
                   fleet::CreateOutputIfWanted(flags.delivery.output));
  request.mutable_selector()->set_job(fleet.job());
  request.set_only_if_failed(flags.only_if_failed);
  request.set_key(fleet::KeyFor(fleet, flags.key));
  ASSIGN_OR_RETURN(const fleet::Parts parts, fleet.AskAll([&](const fleet::Host& host) {
    return host.daemon.TakeSnapshot(request);
  }));
  return fleet::Deliver(fleet, parts, output, flags.delivery);
}

}  // namespace

void AddSnapshotCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {.group = flags::kWhileRunning,
                                        .name = "snapshot",
                                        .purpose = "Save the flight recorder",
                                        .examples = "  tracectl snapshot --job 8812 -o t.trd"};
  auto [command, flags] = line.Add(kHelp, TakeSnapshot);
  flags::AddSelector(command, flags.selector);
  flags::AddKey(command, flags.key);
  command.AddSwitch("--if-failed", flags.only_if_failed, "Not if its processes have exited with 0");
  command.AddNoAlign(flags.delivery.no_align);
  command.AddOutput(flags.delivery.output, "Also save it, in a format of `export`");
  command.AddJson(flags.delivery.json);
}

}  // namespace tracerd::commands
