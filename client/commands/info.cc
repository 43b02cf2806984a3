#include "client/commands/commands.h"
#include "client/commands/open_traces.h"
#include "client/output/trace_json.h"
#include "client/output/trace_text.h"

namespace tracerd {
namespace {

struct Flags {
  TraceFlags traces;
  bool json = false;
};

absl::Status Info(const Flags& flags) {
  ASSIGN_OR_RETURN(const std::vector<Trace> traces, OpenAndWarn(flags.traces));
  flags.json ? PrintJson(traces) : PrintInfo(traces);
  return absl::OkStatus();
}

}  // namespace

void AddInfoCommand(CommandLine& line) {
  constexpr CommandHelp kHelp = {.group = kOnFiles,
                                 .name = "info",
                                 .purpose = "Show what was recorded, and what was lost",
                                 .examples = "  tracectl info t.trd"};
  auto [command, flags] = line.Add(kHelp, Info);
  AddTraces(command, flags.traces);
  command.AddJson(flags.json);
}

}  // namespace tracerd
