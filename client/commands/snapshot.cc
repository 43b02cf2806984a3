#include "client/commands/commands.h"
#include "client/flags/capture_flags.h"
#include "client/flags/selector_flags.h"
#include "client/fleet/capture_parts.h"
#include "client/fleet/fleet.h"

namespace tracerd {
namespace {

struct Flags {
  SelectorFlags selector;
  std::string key;
  Delivery delivery;
};

absl::StatusOr<int> TakeSnapshot(const Flags& flags) {
  v1::TakeSnapshotRequest request;
  ASSIGN_OR_RETURN(*request.mutable_selector(), ToSelector(flags.selector));
  ASSIGN_OR_RETURN(Fleet fleet, Fleet::Reach(ToTarget(flags.selector), "", Fleet::Private::kYes));
  ASSIGN_OR_RETURN(std::optional<OutputFile> output, CreateOutputIfWanted(flags.delivery.output));
  request.mutable_selector()->set_job(fleet.job());
  request.set_key(KeyFor(fleet, flags.key));
  ASSIGN_OR_RETURN(const Parts parts, fleet.AskAll([&](const Host& host) {
    return host.daemon.TakeSnapshot(request);
  }));
  return Deliver(fleet, parts, output, flags.delivery);
}

}  // namespace

void AddSnapshotCommand(CommandLine& line) {
  constexpr CommandHelp kHelp = {.group = kWhileRunning,
                                 .name = "snapshot",
                                 .purpose = "Save the flight recorder",
                                 .examples = "  tracectl snapshot --job 8812 -o t.trd"};
  auto [command, flags] = line.Add(kHelp, TakeSnapshot);
  AddSelector(command, flags.selector);
  AddKey(command, flags.key);
  command.AddNoAlign(flags.delivery.no_align);
  command.AddOutput(flags.delivery.output, "Also save it, in a format of `export`");
  command.AddJson(flags.delivery.json);
}

}  // namespace tracerd
