#include <unistd.h>

#include "client/commands/commands.h"
#include "client/commands/open_traces.h"
#include "client/output/query_output.h"
#include "client/output/terminal.h"

namespace tracerd::commands {
namespace {

struct Flags {
  flags::TraceFlags traces;
  std::string sql;
  std::string format;
  bool json = false;
};

absl::Status Query(const Flags& flags) {
  if (const absl::Status checked = query::CheckQuery(flags.sql); !checked.ok()) {
    return absl::IsInvalidArgument(checked) ? UsageError(MessageOf(checked)) : checked;
  }
  ASSIGN_OR_RETURN(std::vector<store::Trace> traces, OpenAndSelect(flags.traces));
  const auto printer = output::QueryPrinter::Create(flags.json ? "json" : flags.format);
  // Rows are printed as they come, and a line of progress would run into them on a terminal.
  const bool is_held = !flags.json && (flags.format.empty() || flags.format == "table");
  const bool shows_progress = is_held || isatty(STDOUT_FILENO) == 0;
  RETURN_IF_ERROR(
      query::RunQuery(traces, flags.sql, *printer,
                      shows_progress ? output::ProgressLine("loading").callback() : Progress()));
  printer->Finish();
  return absl::OkStatus();
}

}  // namespace

void AddQueryCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {
      .group = flags::kOnFiles,
      .name = "query",
      .purpose = "Ask a question in SQL",
      .examples =
          "  tracectl query t.trd --sql 'SELECT op, sum(dur_us) FROM kernels GROUP BY op'\n"
          "  tracectl query ranks/ --format csv --sql 'SELECT * FROM steps'\n\n"
          "Tables: events, launches, kernels, allocations, steps, collectives, samples, processes, "
          "counters, coverage"};
  auto [command, flags] = line.Add(kHelp, Query);
  flags::AddTraces(command, flags.traces);
  command.AddText("--sql", "TEXT", flags.sql, "One SELECT, in SQLite's dialect").Required();
  command.AddChoice("--format", flags.format, output::kQueryFormats,
                    "table (the default), csv or json");
  command.AddJson(flags.json).Excludes("--format");
  flags::AddFilters(command, flags.traces);
}

}  // namespace tracerd::commands
