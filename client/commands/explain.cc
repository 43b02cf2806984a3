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

void PrintHeading(const edit::JobTraces& job, bool is_first) {
  if (!is_first) output::PrintLine(stdout, "");
  const size_t others = job.traces.size() - 1;
  output::PrintLine(stdout, fmt::format("== {}: {}{} ==",
                                        job.id.empty() ? "a job without an id" : "job " + job.id,
                                        job.traces.front().name(),
                                        others != 0 ? " and " + Plural(others, "more file") : ""));
}

// The keys of the first job are at the top, where scripts that know of only one look for them.
void PrintJson(std::span<const edit::JobTraces> jobs,
               std::span<const explain::Explanation> explanations) {
  JsonWriter json;
  json.Object([&] {
    output::AddExplanationKeys(json, explanations.front());
    if (jobs.size() == 1) return;
    json.Key("jobs").Objects(jobs, [&](const edit::JobTraces& job) {
      json.Key("job").TextOrNull(job.id).Key("files").Array([&] {
        for (const store::Trace& trace : job.traces) json.Add(trace.name());
      });
      output::AddExplanationKeys(json, explanations[&job - jobs.data()]);
    });
  });
  std::puts(json.Take().c_str());
}

absl::Status ShowExplanation(const Flags& flags) {
  constexpr size_t kPathRows = 5;
  constexpr size_t kAskedPathRows = 30;
  ASSIGN_OR_RETURN(const auto step, ParseNumber("--path-step", flags.path_step));
  job::StatedPeaks peaks;
  ASSIGN_OR_RETURN(peaks.flops, ParsePeak("--peak-tflops", flags.peak_tflops, 1e12));
  ASSIGN_OR_RETURN(peaks.bytes, ParsePeak("--peak-gbps", flags.peak_gbps, 1e9));
  ASSIGN_OR_RETURN(std::vector<edit::JobTraces> jobs, OpenEachJob(flags.traces));
  std::vector<explain::Explanation> explanations;
  for (edit::JobTraces& job : jobs) {
    ASSIGN_OR_RETURN(
        explanations.emplace_back(),
        explain::Explain(job.traces,
                         {step, output::ProgressLine("explaining").callback(), peaks, OnEachCore}));
    if (flags.json) continue;
    if (jobs.size() > 1) PrintHeading(job, &job == &jobs.front());
    output::PrintExplanation(stdout, explanations.back(), step ? kAskedPathRows : kPathRows);
  }
  if (flags.json) PrintJson(jobs, explanations);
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
