#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "client/commands/commands.h"
#include "client/commands/open_traces.h"
#include "client/output/terminal.h"
#include "client/output/trace_json.h"
#include "client/output/trace_text.h"

namespace tracerd::commands {
namespace {

struct Flags {
  flags::TraceFlags traces;
  std::string group_by = "op";
  std::string sort = "time";
  size_t top = 20;
  bool json = false;
};

absl::Status ShowSummary(const Flags& flags) {
  const auto group_by = static_cast<analysis::GroupBy>(
      std::find(analysis::kGroupByNames.begin(), analysis::kGroupByNames.end(), flags.group_by) -
      analysis::kGroupByNames.begin());
  ASSIGN_OR_RETURN(std::vector<store::Trace> traces, OpenAndSelect(flags.traces));
  ASSIGN_OR_RETURN(analysis::Summary summary,
                   analysis::Summarize(traces, group_by,
                                       output::ProgressLine("adding up").callback(), OnEachCore));
  analysis::SortRows(summary, flags.sort);
  if (summary.lost != 0) {
    output::Warn(
        fmt::format("{} lost, so the totals are too low. `tracectl info` says where and why",
                    Plural(summary.lost, "event")));
  }
  if (flags.json) {
    output::PrintJson(summary);
    return absl::OkStatus();
  }
  output::PrintSummary(stdout, summary, group_by, flags.top);
  // No row above has the GPU's time then.
  if (group_by == analysis::GroupBy::kOp && summary.device.events != 0 &&
      summary.device.with_nothing == summary.device.events) {
    ASSIGN_OR_RETURN(const analysis::Summary kernels,
                     analysis::Summarize(traces, analysis::GroupBy::kKernel, nullptr, OnEachCore));
    output::PrintTable(stdout, kernels, analysis::GroupBy::kKernel, flags.top);
  }
  for (const std::string& note : output::SourceNotes(traces))
    output::PrintLine(stdout, note, output::Style::kDim);
  return absl::OkStatus();
}

}  // namespace

void AddSummaryCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {.group = flags::kOnFiles,
                                        .name = "summary",
                                        .purpose = "Show where the time went",
                                        .examples =
                                            "  tracectl summary t.trd --by line\n"
                                            "  tracectl summary profiler_logs/ --by kernel --json"};
  auto [command, flags] = line.Add(kHelp, ShowSummary);
  flags::AddTraces(command, flags.traces);
  command.AddChoice("--by", flags.group_by, analysis::kGroupByNames,
                    "op (the default), kernel, module, line, shape, node or sample");
  command.AddChoice("--sort", flags.sort, analysis::SortNames(),
                    "time (the default), total, running, flops, allocated, peak or end");
  command.AddCount("--top", flags.top, "Rows in the table; 0 for all (default: 20)");
  command.AddJson(flags.json);
  flags::AddFilters(command, flags.traces);
}

}  // namespace tracerd::commands
