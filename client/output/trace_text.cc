#include "client/output/trace_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "client/output/terminal.h"
#include "trace/analysis/death.h"
#include "trace/analysis/source_notes.h"
#include "trace/model/coverage.h"

namespace tracerd::output {
namespace {

std::string DescribeHosts(const store::Trace& trace) {
  std::set<std::string> hosts;
  for (const model::Process& process : trace.processes()) hosts.insert(trace.HostOf(process));
  return hosts.size() > 1 ? Plural(hosts.size(), "host") : trace.info().host;
}

std::string DescribeFit(const model::ClockFit& fit) {
  if (fit.method.empty()) return "-";
  return fmt::format("{}{}{} ({})", fit.shift < 0 ? "-" : "+", FormatDuration(std::abs(fit.shift)),
                     fit.error ? " ±" + FormatDuration(*fit.error) : "", fit.method);
}

// Empty if it recorded all of the trace, but for the moments in which it was switched on and off.
std::string DescribeCoverage(std::vector<model::Interval> intervals, const model::TraceInfo& info) {
  model::ClipIntervals(intervals, {info.start, info.end});
  int64_t covered = 0;
  for (const model::Interval& each : intervals) covered += each.length();
  const int64_t whole = info.end - info.start;
  if (whole - covered <= whole / 100) return {};
  if (intervals.empty()) return "never";
  const std::string from = FormatDuration(intervals.front().start - info.start);
  const std::string to = FormatDuration(intervals.back().end - info.start);
  if (intervals.size() == 1) return fmt::format("from {} to {}", from, to);
  return fmt::format("for {}, in {} from {} to {}", FormatDuration(covered),
                     Plural(intervals.size(), "interval"), from, to);
}

void PrintCoverage(const store::Trace& trace) {
  Table table({">PID", "SOURCES", "RECORDED"});
  bool has_rows = false;
  for (const model::Process& process : trace.processes()) {
    std::map<std::string, std::vector<std::string>> sources_by_text;
    for (const auto& [source, intervals] : process.coverage)
      sources_by_text[DescribeCoverage(intervals, trace.info())].push_back(source);
    sources_by_text.erase("");
    for (const auto& [text, sources] : sources_by_text) {
      table.AddRow(
          {std::to_string(process.pid), fmt::format("{}", fmt::join(sources, ", ")), text});
      has_rows = true;
    }
  }
  if (!has_rows) return;
  PrintLine(stdout, "");
  table.Print(stdout);
}

void PrintOneInfo(const store::Trace& trace) {
  const model::TraceInfo& info = trace.info();
  PrintLine(stdout, trace.name(), Style::kBold);
  Table facts({"", ""});
  facts.AddRow({"recorded",
                fmt::format("{} for {}, {}", FormatInstant(info.start / 1000),
                            FormatDuration(info.end - info.start),
                            info.id.empty() ? "by torch.profiler" : "on " + DescribeHosts(trace))});
  if (!info.sources.empty())
    facts.AddRow({"sources", fmt::format("{}", fmt::join(info.sources, ", "))});
  if (!info.end_reason.empty()) facts.AddRow({"ended because", info.end_reason});
  facts.AddRow({"events", fmt::format("{}, {} lost", FormatCount(trace.CountEvents()),
                                      FormatCount(trace.CountLost()))});
  facts.Print(stdout);
  if (trace.processes().empty()) return;

  PrintLine(stdout, "");
  Table processes(
      {"HOST", "CLOCK", ">PID", ">RANK", "WORKER", "STEP RULE", ">LOST", "EXIT", "COMMAND"});
  for (const model::Process& process : trace.processes()) {
    processes.AddRow({trace.HostOf(process), DescribeFit(process.clock_fit),
                      std::to_string(process.pid),
                      process.rank ? std::to_string(*process.rank) : "-",
                      process.worker.empty() ? "-" : process.worker,
                      process.step_rule.empty() ? "-" : process.step_rule,
                      FormatCount(process.LostEvents()), DescribeExit(process), process.command});
  }
  if (std::ranges::all_of(trace.processes(), &std::string::empty, &model::Process::worker))
    processes.DropColumn(4);
  if (trace.processes().front().clock_fit.method.empty()) processes.DropColumn(1);
  if (!info.host.empty() || trace.processes().front().host.empty()) processes.DropColumn(0);
  processes.Print(stdout);
  PrintCoverage(trace);
  for (const model::Process& process : trace.processes()) {
    for (const model::Loss& loss : process.losses) {
      PrintLine(stdout,
                fmt::format("process {}{} lost {}: {}", process.pid,
                            loss.tid.empty() ? "" : ", thread " + loss.tid,
                            Plural(loss.events, "event"), loss.cause),
                Style::kWarning);
    }
  }
  for (const std::string& note : SourceNotes({&trace, 1})) PrintLine(stdout, note, Style::kDim);
}

}  // namespace

std::vector<std::string> SourceNotes(std::span<const store::Trace> traces) {
  std::vector<const store::Trace*> all;
  for (const store::Trace& trace : traces) all.push_back(&trace);
  std::vector<std::string> lines = analysis::SourceNotes(all);
  for (std::string& line : lines) line.insert(0, "note on ");
  return lines;
}

void PrintInfo(const std::vector<store::Trace>& traces) {
  for (const store::Trace& trace : traces) {
    if (&trace != &traces.front()) PrintLine(stdout, "");
    PrintOneInfo(trace);
  }
}

std::string DescribeExit(const model::Process& process) {
  if (process.exit_signal) return analysis::SignalName(*process.exit_signal);
  return process.exit_code ? fmt::format("code {}", *process.exit_code) : "-";
}

}  // namespace tracerd::output
