#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "base/text.h"
#include "client/output/terminal.h"
#include "client/output/trace_text.h"

namespace tracerd::output {
namespace {

void PrintCommunication(FILE* out, const analysis::Summary& summary) {
  analysis::GroupProgress all;
  for (const analysis::GroupProgress& group : summary.collectives) {
    all.enqueued += group.enqueued;
    all.completed += group.completed;
  }
  const int64_t time = summary.device.communication_time;
  std::vector<std::string> parts;
  if (all.enqueued != 0) {
    parts.push_back(fmt::format("{} enqueued, {} seen to complete",
                                Plural(all.enqueued, "collective"), FormatCount(all.completed)));
  }
  if (time != 0) parts.push_back(FormatDuration(time) + " on the GPU");
  if (!parts.empty()) PrintLine(out, fmt::format("communication: {}", fmt::join(parts, "; ")));
}

void PrintSampling(FILE* out, const analysis::Summary& summary) {
  uint64_t good = 0;
  uint64_t torn = 0;
  for (const analysis::ProcessSummary& each : summary.processes) {
    good += each.process.samples;
    torn += each.process.torn_samples;
  }
  if (good + torn == 0) return;
  PrintLine(out, fmt::format("{} taken, and {} dropped as torn; `--by sample` shows them",
                             Plural(good, "sample"), FormatCount(torn)));
}

void PrintDevice(FILE* out, const analysis::DeviceSummary& device) {
  if (device.events == 0) return;
  const std::string origins =
      device.with_nothing == device.events
          ? "no launch was recorded, so none has an op: --record gpu would tie them"
          : fmt::format(
                "{} launched by an op, {} by a span, {} by neither, {} with no launch recorded",
                FormatCount(device.with_op), FormatCount(device.with_span),
                FormatCount(device.with_only_launch), FormatCount(device.with_nothing));
  PrintLine(out, fmt::format("GPU: {} in {}; {}", FormatDuration(device.time),
                             Plural(device.events, "event"), origins));
  if (device.unfinished != 0) {
    PrintLine(out,
              Plural(device.unfinished, "event") + " on the GPU had not ended with the recording",
              Style::kWarning);
  }
  if (device.before_launch != 0) {
    PrintLine(out,
              fmt::format("{} on the GPU began up to {} before being launched: its clock and the "
                          "host's disagree by that much",
                          Plural(device.before_launch, "event"), FormatDuration(device.worst_lead)),
              Style::kWarning);
  }
}

void PrintHeadline(FILE* out, const analysis::Summary& summary) {
  std::string line =
      fmt::format("{} from {}, {} lost", Plural(summary.events, "event"),
                  Plural(summary.processes.size(), "process"), FormatCount(summary.lost));
  const auto most_steps =
      std::max_element(summary.processes.begin(), summary.processes.end(),
                       [](const auto& a, const auto& b) { return a.steps < b.steps; });
  if (most_steps != summary.processes.end() && most_steps->steps > 0) {
    line += fmt::format("; {} ({})", Plural(most_steps->steps, "step"), most_steps->step_rule);
    if (most_steps->median_step != 0) line += ", median " + FormatDuration(most_steps->median_step);
  }
  PrintLine(out, line);
  PrintDevice(out, summary.device);
  PrintCommunication(out, summary);
  PrintSampling(out, summary);
  for (const analysis::ProcessSummary& each : summary.processes) {
    const model::Process& process = each.process;
    if (!process.exit_signal && process.exit_code.value_or(0) == 0) continue;
    PrintLine(out, fmt::format("process {} ended with {}", process.pid, DescribeExit(process)),
              Style::kWarning);
  }
}

const char* WhyNoRows(analysis::GroupBy group_by) {
  switch (group_by) {
    case analysis::GroupBy::kKernel:
      return "There are no kernels: the job used no GPU, or neither `gpu` nor `kernels` was "
             "recorded.";
    case analysis::GroupBy::kLine:
      return "There are no Python lines: record `stacks`, or use torch.profiler's with_stack.";
    case analysis::GroupBy::kModule:
      return "There are no modules: record `modules`, or use torch.profiler's with_stack.";
    case analysis::GroupBy::kShape:
      return "There are no shapes: record `shapes`, or use torch.profiler's record_shapes.";
    case analysis::GroupBy::kNode:
      return "There are no FX nodes: record `stacks` while a graph module runs, or pass "
             "--debug-info for a file with `## node ##` markers.";
    case analysis::GroupBy::kSample:
      return "There are no samples: record `samples`.";
    case analysis::GroupBy::kOp:
      break;
  }
  return "There are no operators or spans.";
}

std::string Share(int64_t part, int64_t whole) {
  return fmt::format(
      "{:.1f}", whole > 0 ? 100.0 * static_cast<double>(part) / static_cast<double>(whole) : 0.0);
}

std::string TimeOrDash(int64_t time) { return time != 0 ? FormatDuration(time) : "-"; }
std::string BytesOrDash(int64_t bytes) { return bytes > 0 ? FormatBytes(bytes) : "-"; }

std::string FormatFlops(double flops) {
  const char* prefix = " kMGTPE";
  for (; flops >= 999.5 && prefix[1] != '\0'; ++prefix) flops /= 1000;
  return flops > 0 ? fmt::format("{:.3g} {}", flops, *prefix) : "-";
}

int64_t DeviceTime(const analysis::SummaryRow& row) {
  return row.kind == "span" ? row.totals.device_total : row.totals.device;
}

struct Column {
  bool is_shown;
  std::string title;
  std::function<std::string(const analysis::SummaryRow&)> cell;
};

std::vector<Column> ColumnsOf(const analysis::Summary& summary, analysis::GroupBy group_by) {
  analysis::Totals all = summary.unattributed;
  std::set<std::string> details;
  for (const analysis::SummaryRow& row : summary.rows) {
    all += row.totals;
    if (row.detail != row.name) details.insert(row.detail);
  }
  const bool host = group_by != analysis::GroupBy::kKernel;
  const bool samples = group_by == analysis::GroupBy::kSample;
  const bool device = !samples && summary.device.events != 0;
  const bool memory = host && !samples && !summary.memory.empty();
  const bool modules = group_by == analysis::GroupBy::kModule;
  const bool origins =
      modules || group_by == analysis::GroupBy::kLine || group_by == analysis::GroupBy::kNode;
  using Row = const analysis::SummaryRow&;
  return {
      {host, ">SELF", [](Row r) { return FormatDuration(r.totals.self); }},
      {host, ">%", [=](Row r) { return Share(r.totals.self, all.self); }},
      {host, ">TOTAL", [](Row r) { return FormatDuration(r.totals.total); }},
      {origins && all.backward != 0, ">BACKWARD",
       [](Row r) { return TimeOrDash(r.totals.backward); }},
      {samples, ">RUNNING", [](Row r) { return TimeOrDash(r.totals.running); }},
      {samples, ">GIL", [](Row r) { return TimeOrDash(r.totals.with_gil); }},
      {device, ">GPU", [](Row r) { return TimeOrDash(DeviceTime(r)); }},
      {device, ">%",
       [=](Row r) { return DeviceTime(r) != 0 ? Share(DeviceTime(r), all.device) : "-"; }},
      {all.flops > 0, ">FLOPS", [](Row r) { return FormatFlops(r.totals.flops); }},
      {memory, ">ALLOCATED", [](Row r) { return BytesOrDash(r.totals.memory.allocated); }},
      {memory, ">AT PEAK", [](Row r) { return BytesOrDash(r.totals.memory.at_peak); }},
      {memory, ">AT END", [](Row r) { return BytesOrDash(r.totals.memory.at_end); }},
      {true, ">COUNT", [](Row r) { return FormatCount(r.totals.count); }},
      {modules && details.size() > 1, "MODEL", [](Row r) { return r.detail; }},
      {modules || samples, samples ? "FUNCTION" : "CLASS", [](Row r) { return r.note; }},
      {true,
       modules                                           ? "MODULE"
       : group_by == analysis::GroupBy::kLine || samples ? "LINE"
                                                         : "NAME",
       [](Row r) { return r.name; }},
      {group_by == analysis::GroupBy::kNode, "LINE", [](Row r) { return r.note; }},
  };
}

void PrintRows(FILE* out, const analysis::Summary& summary, analysis::GroupBy group_by,
               size_t count) {
  std::vector<Column> columns = ColumnsOf(summary, group_by);
  std::erase_if(columns, [](const Column& column) { return !column.is_shown; });
  std::vector<std::string> cells(columns.size());
  for (size_t i = 0; i < cells.size(); ++i) cells[i] = columns[i].title;
  Table table(cells);
  for (const analysis::SummaryRow& row : std::span(summary.rows).first(count)) {
    for (size_t i = 0; i < cells.size(); ++i) cells[i] = columns[i].cell(row);
    table.AddRow(cells);
  }
  table.Print(out);
}

// The total from the first event to the last, as a row of bars.
std::string Sparkline(const analysis::MemoryUse& use) {
  constexpr std::array kBars = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  constexpr int64_t kWidth = 24;
  if (use.timeline.size() < 2 || use.peak.bytes == 0) return "";
  const int64_t start = use.timeline.front().time;
  const int64_t stretch = (use.timeline.back().time - start) / kWidth + 1;
  std::string bars = "  ";
  auto point = use.timeline.begin();
  int64_t level = 0;
  for (int64_t column = 0; column < kWidth; ++column) {
    int64_t highest = -1;
    for (; point != use.timeline.end() && (point->time - start) / stretch <= column; ++point) {
      highest = std::max(highest, level = point->bytes);
    }
    bars += kBars[(highest < 0 ? level : highest) / (use.peak.bytes / std::ssize(kBars) + 1)];
  }
  return bars;
}

void PrintMemory(FILE* out, const analysis::Summary& summary) {
  for (const analysis::MemoryUse& use : summary.memory) {
    PrintLine(out,
              fmt::format("memory on {}{}: {} at the peak, {} at the end{}", use.device,
                          summary.processes.size() > 1 ? fmt::format(" in {}", use.pid) : "",
                          FormatBytes(use.peak.bytes), FormatBytes(use.end_bytes), Sparkline(use)));
    if (use.older_freed == 0) continue;
    PrintLine(out, fmt::format("  and {} freed of blocks older than the capture",
                               FormatBytes(use.older_freed)));
  }
}

}  // namespace

void PrintSummary(FILE* out, const analysis::Summary& summary, analysis::GroupBy group_by,
                  size_t top) {
  PrintHeadline(out, summary);
  PrintMemory(out, summary);
  PrintTable(out, summary, group_by, top);
}

void PrintTable(FILE* out, const analysis::Summary& summary, analysis::GroupBy group_by,
                size_t top) {
  PrintLine(out, "");
  if (summary.rows.empty()) return PrintLine(out, WhyNoRows(group_by));
  const size_t shown = top == 0 ? summary.rows.size() : std::min(top, summary.rows.size());
  PrintRows(out, summary, group_by, shown);
  if (shown < summary.rows.size()) {
    PrintLine(out,
              fmt::format("and {} more; `tracectl summary --top 0` shows all",
                          FormatCount(summary.rows.size() - shown)),
              Style::kDim);
  }
  if (const analysis::Totals& rest = summary.unattributed;
      (group_by == analysis::GroupBy::kLine || group_by == analysis::GroupBy::kModule) &&
      rest.self + rest.device > 0) {
    PrintLine(
        out,
        fmt::format("{} of operators{} came from no {}", FormatDuration(rest.self),
                    rest.device > 0 ? " and " + FormatDuration(rest.device) + " of GPU work" : "",
                    group_by == analysis::GroupBy::kLine ? "line of yours" : "module"),
        Style::kDim);
  }
}

}  // namespace tracerd::output
