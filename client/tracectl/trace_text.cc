#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "client/tracectl/terminal.h"
#include "client/tracectl/text_output.h"
#include "trace/base/text.h"

namespace tracerd {
namespace {

std::string DescribeExit(const Process& process) {
  if (process.exit_signal) {
    const char* name = sigabbrev_np(*process.exit_signal);
    return name != nullptr ? fmt::format("SIG{}", name)
                           : fmt::format("signal {}", *process.exit_signal);
  }
  return process.exit_code ? fmt::format("code {}", *process.exit_code) : "-";
}

void PrintOneInfo(const Trace& trace) {
  const TraceInfo& info = trace.info();
  PrintLine(stdout, trace.name(), Style::kBold);
  Table facts({"", ""});
  facts.AddRow(
      {"recorded", fmt::format("{} for {}, {}", FormatInstant(info.start / 1000),
                               FormatDuration(info.end - info.start),
                               info.id.empty() ? "by torch.profiler" : "on " + info.host)});
  if (!info.sources.empty())
    facts.AddRow({"sources", fmt::format("{}", fmt::join(info.sources, ", "))});
  if (!info.end_reason.empty()) facts.AddRow({"ended because", info.end_reason});
  facts.AddRow({"events", fmt::format("{}, {} lost", FormatCount(trace.CountEvents()),
                                      FormatCount(trace.CountLost()))});
  facts.Print(stdout);
  if (trace.processes().empty()) return;

  PrintLine(stdout, "");
  Table processes({">PID", ">RANK", "STEP RULE", ">LOST", "EXIT", "COMMAND"});
  for (const Process& process : trace.processes()) {
    processes.AddRow({std::to_string(process.pid),
                      process.rank ? std::to_string(*process.rank) : "-",
                      process.step_rule.empty() ? "-" : process.step_rule,
                      FormatCount(process.LostEvents()), DescribeExit(process), process.command});
  }
  processes.Print(stdout);
  for (const Process& process : trace.processes()) {
    for (const Loss& loss : process.losses) {
      PrintLine(stdout,
                fmt::format("process {}{} lost {}: {}", process.pid,
                            loss.tid.empty() ? "" : ", thread " + loss.tid,
                            Plural(loss.events, "event"), loss.cause),
                Style::kWarning);
    }
  }
  for (const std::string& note : SourceNotes({&trace, 1})) PrintLine(stdout, note, Style::kDim);
}

void PrintHeadline(FILE* out, const Summary& summary) {
  std::string line =
      fmt::format("{} from {}, {} lost", Plural(summary.events, "event"),
                  Plural(summary.processes.size(), "process"), FormatCount(summary.lost));
  const auto most_steps =
      std::max_element(summary.processes.begin(), summary.processes.end(),
                       [](const auto& a, const auto& b) { return a.steps < b.steps; });
  if (most_steps != summary.processes.end() && most_steps->steps > 0) {
    line +=
        fmt::format("; {} ({})", Plural(most_steps->steps, "step"), most_steps->process.step_rule);
    if (most_steps->steps > 1) line += ", median " + FormatDuration(most_steps->median_step);
  }
  PrintLine(out, line);
  if (const DeviceSummary& device = summary.device; device.events != 0) {
    PrintLine(out, fmt::format("GPU: {} in {}; {} launched by an op, {} by a span, {} by neither, "
                               "{} with no launch recorded",
                               FormatDuration(device.time), Plural(device.events, "event"),
                               FormatCount(device.with_op), FormatCount(device.with_span),
                               FormatCount(device.with_launch - device.with_op - device.with_span),
                               FormatCount(device.events - device.with_launch)));
  }
  for (const ProcessSummary& each : summary.processes) {
    const Process& process = each.process;
    if (!process.exit_signal && process.exit_code.value_or(0) == 0) continue;
    PrintLine(out, fmt::format("process {} ended with {}", process.pid, DescribeExit(process)),
              Style::kWarning);
  }
}

const char* WhyNoRows(GroupBy group_by) {
  switch (group_by) {
    case GroupBy::kKernel:
      return "There are no kernels: the job used no GPU, or `gpu` was not recorded.";
    case GroupBy::kLine:
      return "There are no Python lines: that takes a torch job, recorded by tracerd with "
             "`stacks`.";
    case GroupBy::kOp:
      break;
  }
  return "There are no operators or spans.";
}

void PrintRows(FILE* out, const Summary& summary, GroupBy group_by, size_t count) {
  const bool has_host = group_by != GroupBy::kKernel;
  const bool has_device = summary.device.events != 0;
  Totals all = summary.unattributed;
  for (const SummaryRow& row : summary.rows) all += row.totals;
  const auto share = [](int64_t part, int64_t whole) {
    return fmt::format(
        "{:.1f}", whole > 0 ? 100.0 * static_cast<double>(part) / static_cast<double>(whole) : 0.0);
  };

  std::vector<std::string> titles;
  if (has_host) titles = {">SELF", ">%", ">TOTAL"};
  if (has_device) titles.insert(titles.end(), {">GPU", ">%"});
  titles.insert(titles.end(), {">COUNT", group_by == GroupBy::kLine ? "LINE" : "NAME"});
  Table table(titles);
  for (const SummaryRow& row : std::span(summary.rows).first(count)) {
    const Totals& totals = row.totals;
    std::vector<std::string> cells;
    if (has_host) {
      cells = {FormatDuration(totals.self), share(totals.self, all.self),
               FormatDuration(totals.total)};
    }
    if (has_device) {
      cells.push_back(totals.device != 0 ? FormatDuration(totals.device) : "-");
      cells.push_back(totals.device != 0 ? share(totals.device, all.device) : "-");
    }
    cells.insert(cells.end(), {FormatCount(totals.count), row.name});
    table.AddRow(std::move(cells));
  }
  table.Print(out);
}

}  // namespace

std::vector<std::string> SourceNotes(std::span<const Trace> traces) {
  std::map<std::pair<std::string, std::string>, uint64_t> processes_by_note;
  uint64_t processes = 0;
  for (const Trace& trace : traces) {
    processes += trace.processes().size();
    for (const Process& process : trace.processes()) {
      for (const auto& note : process.notes) ++processes_by_note[note];
    }
  }
  std::vector<std::string> lines;
  lines.reserve(processes_by_note.size());
  for (const auto& [note, count] : processes_by_note) {
    lines.push_back(fmt::format("note on {}{}: {}", note.first,
                                count == processes ? "" : " in " + Plural(count, "process"),
                                note.second));
  }
  return lines;
}

void PrintInfo(const std::vector<Trace>& traces) {
  for (const Trace& trace : traces) {
    if (&trace != &traces.front()) PrintLine(stdout, "");
    PrintOneInfo(trace);
  }
}

void PrintSummary(FILE* out, const Summary& summary, GroupBy group_by, size_t top) {
  PrintHeadline(out, summary);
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
  if (const Totals& rest = summary.unattributed;
      group_by == GroupBy::kLine && rest.self + rest.device > 0) {
    PrintLine(
        out,
        fmt::format("{} of operators{} came from no line of yours", FormatDuration(rest.self),
                    rest.device > 0 ? " and " + FormatDuration(rest.device) + " of GPU work" : ""),
        Style::kDim);
  }
}

}  // namespace tracerd
