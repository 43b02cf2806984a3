#include "trace/query/recording_tables.h"

#include <array>
#include <bit>

#include "trace/model/probe_counters.h"
#include "trace/query/row_writer.h"

namespace tracerd::query {
namespace {

Cell OwnerOf(const model::Track& track) {
  constexpr std::array<std::string_view, 4> kNames = {"thread", "process", "device", "host"};
  const auto index = static_cast<size_t>(track.owner);
  return index < kNames.size() ? Cell(kNames[index]) : Cell();
}

void FillCounters(store::Trace& trace, const TableTarget& target) {
  RowWriter rows(trace, target);
  const auto add = [&](const model::Track& track, const model::EventBlock& block, size_t) {
    const auto& declared = trace.processes()[track.process].declared;
    for (const model::Event& counter : block.events) {
      if (counter.kind != model::EventKind::kCounter) continue;
      const auto declaration = declared.find(trace.strings()[counter.name]);
      rows.Begin(track.process)
          .AddTimes(counter)
          .Add({rows.Name(counter.name), std::bit_cast<double>(counter.value),
                declaration != declared.end() ? TextOrNull(declaration->second.unit) : Cell(),
                OwnerOf(track),
                track.owner == model::Owner::kThread ? TextOrNull(track.tid) : Cell(),
                NumberOrNull(model::DeviceOfCounters(track))})
          .End();
    }
  };
  rows.ForEachBlock({model::TrackKind::kThread, model::TrackKind::kCounters}, add);
}

void FillCoverage(store::Trace& trace, const TableTarget& target) {
  RowWriter rows(trace, target);
  for (uint32_t process = 0; process < trace.processes().size(); ++process) {
    for (const auto& [source, intervals] : trace.processes()[process].coverage) {
      for (const model::Interval& each : intervals) {
        rows.Begin(process)
            .Add({std::string_view(source), each.start, Microseconds(each.start - target.origin),
                  Microseconds(each.length())})
            .End();
      }
    }
  }
}

}  // namespace

TableDefinition CountersTable() {
  return {"counters",
          std::string(kProcessColumns) + kTimeColumns +
              "name TEXT, value REAL, unit TEXT, owner TEXT, tid TEXT, device INTEGER",
          FillCounters};
}

TableDefinition CoverageTable() {
  return {
      "coverage",
      std::string(kProcessColumns) + "source TEXT, start_ns INTEGER, start_us REAL, dur_us REAL",
      FillCoverage};
}

}  // namespace tracerd::query
