#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include "base/json_writer.h"
#include "client/commands/commands.h"
#include "client/commands/open_traces.h"
#include "client/output/explain_output.h"
#include "client/output/terminal.h"

namespace tracerd::commands {
namespace {

struct Flags {
  flags::TraceFlags traces;
  std::string path_step;
  std::string peak_tflops;
  std::string peak_gbps;
  bool json = false;
};

// 0 if the flag was not given.
absl::StatusOr<double> ParsePeak(const char* flag, const std::string& text, double unit) {
  double peak = 0;
  if (text.empty() || (absl::SimpleAtod(text, &peak) && peak > 0 && peak < 1e9)) return peak * unit;
  return UsageError(fmt::format("{} takes a number above 0, such as 989.", flag));
}

absl::Status ShowExplanation(const Flags& flags) {
  constexpr size_t kPathRows = 5;
  constexpr size_t kAskedPathRows = 30;
  ASSIGN_OR_RETURN(const auto step, ParseNumber("--path-step", flags.path_step));
  job::StatedPeaks peaks;
  ASSIGN_OR_RETURN(peaks.flops, ParsePeak("--peak-tflops", flags.peak_tflops, 1e12));
  ASSIGN_OR_RETURN(peaks.bytes, ParsePeak("--peak-gbps", flags.peak_gbps, 1e9));
  ASSIGN_OR_RETURN(std::vector<store::Trace> traces, OpenAndSelect(flags.traces));
  ASSIGN_OR_RETURN(const explain::Explanation explanation,
                   explain::Explain(traces, {step, output::ProgressLine("explaining").callback(),
                                             peaks, OnEachCore}));
  if (flags.json) {
    JsonWriter json;
    output::AddExplanation(json, explanation);
    std::puts(json.Take().c_str());
  } else {
    output::PrintExplanation(stdout, explanation, step ? kAskedPathRows : kPathRows);
  }
  return absl::OkStatus();
}

}  // namespace

void AddExplainCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {
      .group = flags::kOnFiles,
      .name = "explain",
      .purpose = "Say what is slow, what it costs and which line to change",
      .examples =
          "  tracectl explain t.trd\n"
          "  tracectl explain profiler_logs/ --json\n"
          "  tracectl explain t.trd --path-step 40 --rank 2"};
  auto [command, flags] = line.Add(kHelp, ShowExplanation);
  flags::AddTraces(command, flags.traces);
  command.AddText("--path-step", "N", flags.path_step, "Show this step's critical path, at length");
  command.AddText("--peak-tflops", "N", flags.peak_tflops,
                  "The GPU's peak, if its model is unknown");
  command.AddText("--peak-gbps", "N", flags.peak_gbps, "Likewise for its memory, in GB/s");
  command.AddJson(flags.json);
  flags::AddFilters(command, flags.traces);
}

}  // namespace tracerd::commands
