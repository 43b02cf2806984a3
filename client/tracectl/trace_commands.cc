#include <fmt/format.h>

#include "client/tracectl/commands.h"
#include "client/tracectl/json_output.h"
#include "client/tracectl/terminal.h"
#include "client/tracectl/text_output.h"
#include "trace/base/text.h"
#include "trace/formats/export.h"
#include "trace/formats/open_trace.h"

namespace tracerd {
namespace {

absl::StatusOr<std::vector<Trace>> OpenAndWarn(const Options& options) {
  ASSIGN_OR_RETURN(std::vector<Trace> traces,
                   OpenTraces(options.traces, ProgressLine("reading").callback()));
  for (const Trace& trace : traces) {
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
  const GroupBy group_by = options.group_by == "kernel" ? GroupBy::kKernel
                           : options.group_by == "line" ? GroupBy::kLine
                                                        : GroupBy::kOp;
  ASSIGN_OR_RETURN(std::vector<Trace> traces, OpenAndWarn(options));
  ASSIGN_OR_RETURN(const Summary summary,
                   Summarize(traces, group_by, ProgressLine("adding up").callback()));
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

absl::Status Export(const Options& options) {
  const std::string format =
      options.format.empty() ? ExportFormatOf(options.output) : options.format;
  if (format.empty()) {
    return UsageError(
        fmt::format("cannot tell a format from the name {}. End it in .json, .json.gz or .trd, or "
                    "use --format.",
                    options.output));
  }
  ASSIGN_OR_RETURN(OutputFile output, OutputFile::Create(options.output));
  ASSIGN_OR_RETURN(std::vector<Trace> traces, OpenAndWarn(options));
  RETURN_IF_ERROR(ExportTraces(traces, format, output, ProgressLine("exporting").callback()));
  Inform("wrote " + options.output);
  return absl::OkStatus();
}

}  // namespace tracerd
