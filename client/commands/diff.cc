#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <cmath>

#include "client/commands/commands.h"
#include "client/commands/open_traces.h"
#include "client/output/diff_output.h"
#include "client/output/terminal.h"

namespace tracerd::commands {
namespace {

struct Flags {
  flags::TraceFlags traces;
  std::string fail_above;
  bool fail_inconclusive = false;
  bool json = false;
};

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

absl::StatusOr<std::vector<store::Trace>> OpenOne(flags::TraceFlags flags, size_t index) {
  flags.paths = {flags.paths[index]};
  return OpenAndSelect(flags);
}

std::string NounOf(const diff::StepDiff& kind) {
  return kind.percentiles.empty() ? "the step" : kind.kind;
}

absl::StatusOr<int> ShowDiff(const Flags& flags) {
  ASSIGN_OR_RETURN(const std::optional<double> limit, ParseLimit(flags.fail_above));
  if (flags.fail_inconclusive && !limit)
    return UsageError("--fail-inconclusive takes effect only with --fail-above. Add that.");
  if (flags.traces.paths.size() != 2) {
    return UsageError("diff takes two traces, BEFORE and AFTER. Put a run's files in a directory.");
  }
  ASSIGN_OR_RETURN(std::vector<store::Trace> before, OpenOne(flags.traces, 0));
  ASSIGN_OR_RETURN(std::vector<store::Trace> after, OpenOne(flags.traces, 1));
  ASSIGN_OR_RETURN(const diff::Diff diff, diff::Compare(before, after));
  flags.json ? output::PrintDiffAsJson(diff) : output::PrintDiff(diff);
  if (!limit) return 0;
  if (diff.kinds.empty()) {
    return absl::FailedPreconditionError(
        "--fail-above has nothing to judge. Check with `tracectl info` that both jobs were "
        "traced, and do the same.");
  }
  for (const diff::StepDiff& kind : diff.kinds) {
    if (kind.share <= *limit) continue;
    output::Complain(fmt::format("{} is {:.1f}% slower, and --fail-above allows {}.", NounOf(kind),
                                 100 * kind.share, flags.fail_above));
    return 1;
  }
  for (const diff::StepDiff& kind : diff.kinds) {
    if (!flags.fail_inconclusive || kind.largest_share <= *limit) continue;
    output::Complain(
        fmt::format("inconclusive: {} may be up to {:.1f}% slower, and --fail-above allows {}.",
                    NounOf(kind), 100 * kind.largest_share, flags.fail_above));
    return 1;
  }
  return 0;
}

}  // namespace

void AddDiffCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {
      .group = flags::kOnFiles,
      .name = "diff",
      .purpose = "Show what changed per step or per route between two runs",
      .examples =
          "  tracectl diff before.trd after.trd\n"
          "  tracectl diff main.trd branch.trd --fail-above 5%"};
  auto [command, flags] = line.Add(kHelp, ShowDiff);
  command.AddTexts("TRACES", "", flags.traces.paths, "BEFORE and AFTER, each a file or a directory")
      .Required();
  command.AddText("--fail-above", "N%", flags.fail_above,
                  "Exit with 1 if the step or a route is slower by more than this");
  command.AddSwitch("--fail-inconclusive", flags.fail_inconclusive,
                    "Also exit with 1 if noise hides whether it is");
  command.AddNoAlign(flags.traces.no_align);
  command.AddJson(flags.json);
  flags::AddFilters(command, flags.traces);
}

}  // namespace tracerd::commands
