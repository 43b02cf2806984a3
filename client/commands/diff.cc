#include <absl/strings/numbers.h>

#include "client/report/report.h"
#include "client/tracectl/commands.h"
#include "client/tracectl/diff_output.h"
#include "client/tracectl/explain_output.h"
#include "client/tracectl/json_writer.h"
#include "client/tracectl/open_traces.h"
#include "client/tracectl/terminal.h"
#include "trace/base/output_file.h"

namespace tracerd {
namespace {

// "5%" is 0.05. The sign is required, as 0.05 alone could mean either.
absl::StatusOr<std::optional<double>> ParseLimit(const std::string& text) {
  if (text.empty()) return std::nullopt;
  double percent = 0;
  if (!text.ends_with('%') || !absl::SimpleAtod(text.substr(0, text.size() - 1), &percent) ||
      !std::isfinite(percent) || percent < 0) {
    return UsageError(fmt::format("--fail-above takes a percentage such as 5%, not {}.", text));
  }
  return percent / 100;
}

absl::StatusOr<std::vector<Trace>> OpenOne(Options options, size_t index) {
  options.traces = {options.traces[index]};
  return OpenAndSelect(options);
}

}  // namespace

absl::Status ShowExplanation(const Options& options) {
  constexpr size_t kPathRows = 5;
  constexpr size_t kAskedPathRows = 30;
  ASSIGN_OR_RETURN(const auto step, ParseNumber("--path-step", options.path_step));
  ASSIGN_OR_RETURN(std::vector<Trace> traces, OpenAndSelect(options));
  ASSIGN_OR_RETURN(const Explanation explanation,
                   Explain(traces, {step, ProgressLine("explaining").callback()}));
  if (options.json) {
    JsonWriter json;
    AddExplanation(json, explanation);
    std::puts(json.Take().c_str());
  } else {
    PrintExplanation(stdout, explanation, step ? kAskedPathRows : kPathRows);
  }
  return absl::OkStatus();
}

absl::StatusOr<int> ShowDiff(const Options& options) {
  ASSIGN_OR_RETURN(const std::optional<double> limit, ParseLimit(options.fail_above));
  if (options.traces.size() != 2) {
    return UsageError("diff takes two traces, BEFORE and AFTER. Put a run's files in a directory.");
  }
  ASSIGN_OR_RETURN(std::vector<Trace> before, OpenOne(options, 0));
  ASSIGN_OR_RETURN(std::vector<Trace> after, OpenOne(options, 1));
  ASSIGN_OR_RETURN(const Diff diff, Compare(before, after));
  options.json ? PrintDiffAsJson(diff) : PrintDiff(diff);
  if (!limit) return 0;
  if (diff.kinds.empty()) {
    return absl::FailedPreconditionError(
        "--fail-above has nothing to judge. Check with `tracectl info` that both jobs were "
        "traced, and do the same.");
  }
  for (const StepDiff& kind : diff.kinds) {
    if (kind.share <= *limit) continue;
    Complain(fmt::format("the step is {:.1f}% slower, and --fail-above allows {}.",
                         100 * kind.share, options.fail_above));
    return 1;
  }
  return 0;
}

absl::Status WriteReport(const Options& options) {
  ASSIGN_OR_RETURN(const auto step, ParseNumber("--path-step", options.path_step));
  const std::string path = options.output.empty() ? "report.html" : options.output;
  RETURN_IF_ERROR(RefuseToReplaceInputs(options, {path}));
  ASSIGN_OR_RETURN(OutputFile output, OutputFile::Create(path));
  ASSIGN_OR_RETURN(std::vector<Trace> traces, OpenAndSelect(options));
  ASSIGN_OR_RETURN(const std::string page,
                   MakeReport(traces, step, ProgressLine("drawing").callback()));
  RETURN_IF_ERROR(output.Write(page));
  RETURN_IF_ERROR(output.Commit());
  Inform(fmt::format("wrote {} ({})", path, FormatBytes(page.size())));
  return absl::OkStatus();
}

}  // namespace tracerd
