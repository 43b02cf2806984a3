#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "client/commands/commands.h"
#include "client/commands/open_traces.h"
#include "client/output/terminal.h"
#include "client/output/trace_json.h"
#include "client/output/trace_text.h"

namespace tracerd {
namespace {

struct Flags {
  TraceFlags traces;
  std::string group_by = "op";
  std::string sort = "time";
  size_t top = 20;
  bool json = false;
};

absl::Status ShowSummary(const Flags& flags) {
  const auto group_by =
      static_cast<GroupBy>(std::find(kGroupByNames.begin(), kGroupByNames.end(), flags.group_by) -
                           kGroupByNames.begin());
  ASSIGN_OR_RETURN(std::vector<Trace> traces, OpenAndSelect(flags.traces));
  ASSIGN_OR_RETURN(Summary summary,
                   Summarize(traces, group_by, ProgressLine("adding up").callback(), OnEachCore));
  SortRows(summary, flags.sort);
  if (summary.lost != 0) {
    Warn(fmt::format("{} lost, so the totals are too low. `tracectl info` says where and why",
                     Plural(summary.lost, "event")));
  }
  if (flags.json) {
    PrintJson(summary);
    return absl::OkStatus();
  }
  PrintSummary(stdout, summary, group_by, flags.top);
  for (const std::string& note : SourceNotes(traces)) PrintLine(stdout, note, Style::kDim);
  return absl::OkStatus();
}

}  // namespace

void AddSummaryCommand(CommandLine& line) {
  constexpr CommandHelp kHelp = {.group = kOnFiles,
                                 .name = "summary",
                                 .purpose = "Show where the time went",
                                 .examples =
                                     "  tracectl summary t.trd --by line\n"
                                     "  tracectl summary profiler_logs/ --by kernel --json"};
  auto [command, flags] = line.Add(kHelp, ShowSummary);
  AddTraces(command, flags.traces);
  command.AddChoice("--by", flags.group_by, kGroupByNames,
                    "op (the default), kernel, module, line, shape, node or sample");
  command.AddChoice("--sort", flags.sort, SortNames(),
                    "time (the default), total, running, flops, allocated, peak or end");
  command.AddCount("--top", flags.top, "Rows in the table; 0 for all (default: 20)");
  command.AddJson(flags.json);
  AddFilters(command, flags.traces);
}

}  // namespace tracerd
