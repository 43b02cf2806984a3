#include "trace/query/collectives.h"

#include "trace/analysis/collectives.h"
#include "trace/query/row_writer.h"

namespace tracerd::query {
namespace {

void AddRow(RowWriter& rows, const analysis::Collectives& index,
            const analysis::CollectivePart& part, std::string_view side, const model::Link& link) {
  const analysis::Message& message = index.messages[part.message];
  rows.Add({side, rows.Name(part.name)})
      .AddTimes({.start = part.start, .end = part.end}, link)
      .Add({TextOrNull(model::BackendName(message.backend)),
            TextOrNull(model::CollectiveName(message.kind)), NumberOrNull(message.elements),
            TextOrNull(message.dtype), NumberOrNull(message.Bytes()), TextOrNull(message.group),
            NumberOrNull(message.group_size), part.sequence >= 0 ? Cell(part.sequence) : Cell()})
      .End();
}

void Fill(store::Trace& trace, const TableTarget& target) {
  RowWriter rows(trace, target);
  for (uint32_t process = 0; process < trace.processes().size(); ++process) {
    const analysis::Collectives index =
        analysis::IndexCollectives(trace, rows.correlator(), process);
    for (const analysis::CollectivePart& launch : index.launches)
      AddRow(rows.Begin(process), index, launch, "host", {});
    for (const analysis::Transfer& transfer : index.transfers) {
      model::Link link;
      if (transfer.is_kernel && transfer.called)
        link = {.launch_start = *transfer.called, .flags = model::Link::kHasLaunch};
      AddRow(rows.Begin(process), index, transfer, transfer.is_kernel ? "device" : "host", link);
    }
  }
}

}  // namespace

TableDefinition CollectivesTable() {
  return {"collectives",
          std::string(kProcessColumns) + "side TEXT, name TEXT, " + kTimeColumns +
              "backend TEXT, collective TEXT, elements INTEGER, dtype TEXT, bytes INTEGER, "
              "group_name TEXT, group_size INTEGER, sequence INTEGER",
          Fill};
}

}  // namespace tracerd::query
