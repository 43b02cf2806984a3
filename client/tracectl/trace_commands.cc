#include <fmt/format.h>

#include "client/tracectl/commands.h"
#include "client/tracectl/json_output.h"
#include "client/tracectl/terminal.h"
#include "client/tracectl/text_output.h"
#include "client/tracectl/tree_output.h"
#include "trace/base/text.h"
#include "trace/correlate/resolve.h"
#include "trace/formats/export.h"
#include "trace/formats/open_trace.h"

namespace tracerd {
namespace {

absl::StatusOr<std::vector<Trace>> OpenAndWarn(const Options& options) {
  DebugInfo debug_info;
  if (!options.debug_info.empty()) {
    ASSIGN_OR_RETURN(debug_info, ReadDebugInfo(options.debug_info));
  }
  ASSIGN_OR_RETURN(std::vector<Trace> traces,
                   OpenTraces(options.traces, ProgressLine("reading").callback()));
  for (Trace& trace : traces) {
    Resolve(trace, debug_info);
    for (const std::string& warning : trace.info().warnings) Warn(trace.name() + ": " + warning);
  }
  return traces;
}

}  // namespace

absl::Status Info(const Options& options) {
  ASSIGN_OR_RETURN(const std::vector<Trace> traces, OpenAndWarn(options));
  options.json ? PrintJson(traces) : PrintInfo(traces);
  return absl::OkStatus();
}

absl::Status ShowSummary(const Options& options) {
  const auto group_by =
      static_cast<GroupBy>(std::find(kGroupByNames.begin(), kGroupByNames.end(), options.group_by) -
                           kGroupByNames.begin());
  ASSIGN_OR_RETURN(std::vector<Trace> traces, OpenAndWarn(options));
  ASSIGN_OR_RETURN(Summary summary,
                   Summarize(traces, group_by, ProgressLine("adding up").callback()));
  SortRows(summary, options.sort);
  if (summary.lost != 0) {
    Warn(fmt::format("{} lost, so the totals are too low. `tracectl info` says where and why",
                     Plural(summary.lost, "event")));
  }
  if (options.json) {
    PrintJson(summary);
    return absl::OkStatus();
  }
  PrintSummary(stdout, summary, group_by, options.top);
  for (const std::string& note : SourceNotes(traces)) PrintLine(stdout, note, Style::kDim);
  return absl::OkStatus();
}

absl::Status ShowTree(const Options& options) {
  ASSIGN_OR_RETURN(const TreeFilter filter, ToTreeFilter(options));
  ASSIGN_OR_RETURN(const std::optional<int64_t> lines, ParseNumber("--lines", options.tree.lines));
  ASSIGN_OR_RETURN(std::vector<Trace> traces, OpenAndWarn(options));
  constexpr int64_t kLinesOnTerminal = 200;
  const bool is_for_eyes = !options.json && isatty(STDOUT_FILENO) != 0;
  PrintTree(traces, filter, lines.value_or(is_for_eyes ? kLinesOnTerminal : 0), options.json);
  for (const Trace& trace : traces) RETURN_IF_ERROR(trace.status());
  return absl::OkStatus();
}

absl::Status Export(const Options& options) {
  const std::string format =
      options.format.empty() ? ExportFormatOf(options.output) : options.format;
  if (format.empty()) {
    return UsageError(
        fmt::format("cannot tell a format from the name {}. End it in .json, .json.gz or .trd, or "
                    "use --format.",
                    options.output));
  }
  ASSIGN_OR_RETURN(const std::optional<int64_t> pid, ParseNumber("--pid", options.pid));
  if (pid && format != "chakra") return UsageError("--pid needs --format chakra.");
  ASSIGN_OR_RETURN(OutputFile output, OutputFile::Create(options.output));
  ASSIGN_OR_RETURN(std::vector<Trace> traces, OpenAndWarn(options));
  RETURN_IF_ERROR(
      ExportTraces(traces, format, output, {pid, ProgressLine("exporting").callback()}));
  Inform("wrote " + options.output);
  return absl::OkStatus();
}

}  // namespace tracerd
