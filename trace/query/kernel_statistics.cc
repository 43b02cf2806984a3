#include "trace/query/kernel_statistics.h"

#include "trace/analysis/kernel_statistics.h"
#include "trace/query/row_writer.h"

namespace tracerd::query {
namespace {

void Fill(store::Trace& trace, const TableTarget& target) {
  RowWriter rows(trace, target);
  for (uint32_t process = 0; process < trace.processes().size(); ++process) {
    const std::span<const analysis::StepRange> steps = rows.StepsOf(process);
    const std::vector<model::Interval> intervals(steps.begin(), steps.end());
    for (const auto& [key, runs] : analysis::FindKernelStatistics(trace, process, intervals)) {
      rows.Begin(process)
          .Add({key.first >= 0 ? Cell(steps[key.first].number) : Cell(), rows.Name(key.second),
                runs.runs, Microseconds(runs.total), Microseconds(runs.shortest),
                Microseconds(runs.longest)})
          .End();
    }
  }
}

}  // namespace

TableDefinition KernelStatisticsTable() {
  return {"kernel_statistics",
          std::string(kProcessColumns) +
              "step INTEGER, name TEXT, count INTEGER, total_us REAL, min_us REAL, max_us REAL",
          Fill};
}

}  // namespace tracerd::query
