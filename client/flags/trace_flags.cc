#include "client/flags/trace_flags.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include "base/amounts.h"
#include "client/flags/lists.h"
#include "trace/model/source_names.h"

namespace tracerd::flags {
namespace {

absl::StatusOr<std::pair<int64_t, int64_t>> ParseSteps(const std::string& text) {
  const size_t dash = text.find('-');
  std::pair<int64_t, int64_t> steps;
  if (absl::SimpleAtoi(text.substr(0, dash), &steps.first) &&
      absl::SimpleAtoi(text.substr(dash + 1), &steps.second) && steps.first <= steps.second) {
    return steps;
  }
  return UsageError(fmt::format("--step cannot be \"{}\". Write it like 3 or 3-5.", text));
}

absl::StatusOr<std::optional<int64_t>> ParseOffset(const char* flag, const std::string& text) {
  if (text.empty()) return std::nullopt;
  ASSIGN_OR_RETURN(const uint64_t microseconds, AsUsage(ParseMicroseconds(flag, text, 0)));
  return static_cast<int64_t>(microseconds) * 1000;
}

}  // namespace

void AddTraces(Command& command, TraceFlags& flags) {
  command.AddTexts("TRACE", "", flags.paths, "Files or directories").Required();
  command.AddNoAlign(flags.no_align);
}

void AddFilters(Command& command, TraceFlags& flags) {
  for (Flag flag : {
           command.AddText("--from", "TIME", flags.from,
                           "From this long after the start, such as 1.5s"),
           command.AddText("--to", "TIME", flags.to, "Until this long after the start"),
           command.AddText("--step,--steps", "N", flags.steps,
                           "Only these steps, such as 3 or 3-5"),
           command.AddText("--rank,--ranks", "LIST", flags.ranks,
                           "Only these ranks, such as 0,4-7"),
           command.AddText("--pid", "PID", flags.pid, "Only this process"),
           command.AddText("--sources", "LIST", flags.sources,
                           "Only what --record LIST would record, such as ops,gpu"),
           command.AddSwitch("--redact", flags.redact,
                             "Remove command lines, user and host names, and directories"),
       }) {
    flag.Group("Filters");
  }
  command.AddText("--step-on", "NAME", flags.step_on, "The span or op whose end is a step");
  command.AddText("--debug-info", "FILE", flags.debug_info,
                  "Resolve debug handles and FX markers with this table");
}

absl::StatusOr<edit::Selection> ToSelection(const TraceFlags& flags) {
  edit::Selection selection;
  selection.redact = flags.redact;
  ASSIGN_OR_RETURN(selection.from, ParseOffset("--from", flags.from));
  ASSIGN_OR_RETURN(selection.to, ParseOffset("--to", flags.to));
  if (selection.to && *selection.to <= selection.from.value_or(0)) {
    return UsageError("--to must be later than --from. Both count from the start of the trace.");
  }
  if (!flags.steps.empty()) {
    ASSIGN_OR_RETURN(selection.steps, ParseSteps(flags.steps));
  }
  ASSIGN_OR_RETURN(const std::vector<int32_t> ranks, ParseRanks(flags.ranks));
  selection.ranks.insert(ranks.begin(), ranks.end());
  ASSIGN_OR_RETURN(selection.pid, ParseNumber("--pid", flags.pid));
  if (!flags.sources.empty()) {
    const absl::StatusOr<SourceSet> known = model::ParseSources(SplitList(flags.sources));
    if (!known.ok()) return UsageError(MessageOf(known.status()));
    selection.sources = *known | kSourceSpans;
  }
  return selection;
}

}  // namespace tracerd::flags
