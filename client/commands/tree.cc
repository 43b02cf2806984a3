#include <fmt/format.h>
#include <unistd.h>

#include <map>

#include "base/amounts.h"
#include "client/commands/commands.h"
#include "client/commands/open_traces.h"
#include "client/flags/lists.h"
#include "client/output/tree_output.h"

namespace tracerd::commands {
namespace {

struct Flags {
  flags::TraceFlags traces;
  std::string depth;
  std::string match;
  std::string only;
  std::string min_time;
  std::string tid;
  std::string lines;
  bool json = false;
};

absl::StatusOr<model::KindSet> ParseKinds(const std::string& text) {
  using enum model::EventKind;
  static const std::map<std::string, model::KindSet> kKinds = {
      {"ops", model::SetOf(kOp)},         {"spans", model::SetOf(kSpan, kInstant, kCounter, kStep)},
      {"modules", model::SetOf(kModule)}, {"python", model::SetOf(kPython, kModule)},
      {"memory", model::SetOf(kMemory)},  {"gpu", model::SetOf(kKernel, kMemcpy, kMemset)}};
  model::KindSet kinds = text.empty() ? ~model::KindSet{} : model::SetOf(kGap);
  for (const std::string& name : flags::SplitList(text)) {
    if (!kKinds.contains(name)) {
      return UsageError(fmt::format(
          "--only cannot be \"{}\". Choose from ops, spans, modules, python, memory, gpu.", name));
    }
    kinds |= kKinds.at(name);
  }
  return kinds;
}

absl::StatusOr<analysis::TreeFilter> ToTreeFilter(const Flags& flags) {
  analysis::TreeFilter filter;
  filter.tid = flags.tid;
  filter.match = flags.match;
  ASSIGN_OR_RETURN(filter.kinds, ParseKinds(flags.only));
  ASSIGN_OR_RETURN(const auto depth, ParseNumber("--depth", flags.depth, 1));
  if (depth) filter.levels = *depth;
  ASSIGN_OR_RETURN(const uint64_t shortest,
                   AsUsage(ParseMicroseconds("--min-time", flags.min_time, 0)));
  filter.min_duration = static_cast<int64_t>(shortest) * 1000;
  return filter;
}

absl::Status ShowTree(const Flags& flags) {
  ASSIGN_OR_RETURN(const analysis::TreeFilter filter, ToTreeFilter(flags));
  ASSIGN_OR_RETURN(const std::optional<int64_t> lines, ParseNumber("--lines", flags.lines));
  ASSIGN_OR_RETURN(std::vector<store::Trace> traces, OpenAndSelect(flags.traces));
  constexpr int64_t kLinesOnTerminal = 200;
  const bool is_for_eyes = !flags.json && isatty(STDOUT_FILENO) != 0;
  output::PrintTree(traces, filter, lines.value_or(is_for_eyes ? kLinesOnTerminal : 0), flags.json);
  for (const store::Trace& trace : traces) RETURN_IF_ERROR(trace.status());
  return absl::OkStatus();
}

}  // namespace

void AddTreeCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {
      .group = flags::kOnFiles,
      .name = "tree",
      .purpose = "Show each thread's events as a tree",
      .examples =
          "  tracectl tree t.trd --step 3 --depth 2\n"
          "  tracectl tree t.trd --only modules,ops --min-time 1ms\n"
          "  tracectl tree t.trd --match Optimizer.step"};
  auto [command, flags] = line.Add(kHelp, ShowTree);
  flags::AddTraces(command, flags.traces);
  command.AddText("--depth", "N", flags.depth, "Show this many levels");
  command.AddText("--match", "TEXT", flags.match, "Start at the events whose name holds this");
  command.AddText("--only", "LIST", flags.only, "From ops, spans, modules, python, memory and gpu");
  command.AddText("--min-time", "TIME", flags.min_time, "Leave out shorter events, such as 50us");
  command.AddText("--tid", "TID", flags.tid, "Only this thread");
  command.AddText("--lines", "N", flags.lines,
                  "Stop after this many events; 0 for all (default: 200 on a terminal)");
  command.AddJson(flags.json);
  flags::AddFilters(command, flags.traces);
}

}  // namespace tracerd::commands
