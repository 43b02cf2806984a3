#include <fmt/format.h>

#include "base/output_file.h"
#include "base/text.h"
#include "client/commands/commands.h"
#include "client/commands/open_traces.h"
#include "client/output/terminal.h"
#include "client/report/report.h"

namespace tracerd::commands {
namespace {

struct Flags {
  flags::TraceFlags traces;
  std::string output;
  std::string path_step;
};

absl::Status WriteReport(const Flags& flags) {
  ASSIGN_OR_RETURN(const auto step, ParseNumber("--path-step", flags.path_step));
  const std::string path = flags.output.empty() ? "report.html" : flags.output;
  RETURN_IF_ERROR(RefuseToReplaceInputs(flags.traces, {path}));
  ASSIGN_OR_RETURN(OutputFile output, OutputFile::Create(path));
  ASSIGN_OR_RETURN(std::vector<store::Trace> traces, OpenAndSelect(flags.traces));
  ASSIGN_OR_RETURN(const std::string page,
                   report::MakeReport(traces, step, output::ProgressLine("drawing").callback()));
  RETURN_IF_ERROR(output.Write(page));
  RETURN_IF_ERROR(output.Commit());
  output::Inform(fmt::format("wrote {} ({})", path, FormatBytes(page.size())));
  return absl::OkStatus();
}

}  // namespace

void AddReportCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {.group = flags::kOnFiles,
                                        .name = "report",
                                        .purpose = "Write findings and charts as one HTML file",
                                        .examples = "  tracectl report t.trd -o t.html --redact"};
  auto [command, flags] = line.Add(kHelp, WriteReport);
  flags::AddTraces(command, flags.traces);
  command.AddOutput(flags.output, "Default: report.html");
  command.AddText("--path-step", "N", flags.path_step,
                  "Show this step's timeline and critical path");
  flags::AddFilters(command, flags.traces);
}

}  // namespace tracerd::commands
