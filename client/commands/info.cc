#include "client/commands/commands.h"
#include "client/commands/open_traces.h"
#include "client/output/trace_json.h"
#include "client/output/trace_text.h"

namespace tracerd::commands {
namespace {

struct Flags {
  flags::TraceFlags traces;
  bool json = false;
};

absl::Status Info(const Flags& flags) {
  ASSIGN_OR_RETURN(const std::vector<store::Trace> traces, OpenAndWarn(flags.traces));
  flags.json ? output::PrintJson(traces) : output::PrintInfo(traces);
  return absl::OkStatus();
}

}  // namespace

void AddInfoCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {.group = flags::kOnFiles,
                                        .name = "info",
                                        .purpose = "Show what was recorded, and what was lost",
                                        .examples = "  tracectl info t.trd"};
  auto [command, flags] = line.Add(kHelp, Info);
  flags::AddTraces(command, flags.traces);
  command.AddJson(flags.json);
}

}  // namespace tracerd::commands
