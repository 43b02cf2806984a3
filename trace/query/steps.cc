#include "trace/query/steps.h"

#include "trace/job/ledger.h"
#include "trace/job/survey.h"
#include "trace/query/row_writer.h"

namespace tracerd::query {
namespace {

Cell Flag(bool is_set) { return int64_t{is_set ? 1 : 0}; }

void Fill(store::Trace& trace, const TableTarget& target) {
  RowWriter rows(trace, target);
  job::Reader reader(trace);
  for (uint32_t process = 0; process < trace.processes().size(); ++process) {
    job::RankProfile profile = job::Survey(reader, process);
    if (!profile.has_steps) continue;
    job::KeepAccounts(profile);
    for (const job::Step& step : profile.steps) {
      rows.Begin(process).Add({step.number, step.start, Microseconds(step.start - target.origin),
                               Microseconds(step.length()), profile.rule_name,
                               std::string_view(profile.kinds[step.kind].name),
                               Flag(step.is_partial), Flag(step.is_left_out && !step.is_partial),
                               Flag(step.is_outlier)});
      for (const int64_t time : step.phases.times)
        rows.Add({step.is_detailed ? Microseconds(time) : Cell()});
      rows.End();
    }
  }
}

}  // namespace

TableDefinition StepsTable() {
  std::string columns = std::string(kProcessColumns) + kTimeColumns +
                        "rule TEXT, kind TEXT, partial INTEGER, warm_up INTEGER, outlier INTEGER";
  for (const std::string_view phase : job::kPhaseNames)
    columns.append(", ").append(phase).append("_us REAL");
  return {"steps", columns, Fill};
}

}  // namespace tracerd::query
