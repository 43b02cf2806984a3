#include "client/report/report.h"

#include <algorithm>
#include <filesystem>

#include "base/statistics.h"
#include "client/output/explain_output.h"
#include "client/report/views.h"
#include "trace/analysis/samples.h"
#include "trace/analysis/summary.h"
#include "trace/job/reader.h"
#include "trace/model/probe_counters.h"

namespace tracerd::report {
namespace {

constexpr std::string_view kPage =
#include "report_page.inc"
    ;
constexpr std::string_view kDataMark = "@DATA@";
constexpr size_t kMaxBytes = 4'900'000;
constexpr size_t kMaxTextBytes = 400;
constexpr std::array kTables = {analysis::GroupBy::kOp, analysis::GroupBy::kKernel,
                                analysis::GroupBy::kModule, analysis::GroupBy::kLine};

struct Sources {
  std::span<store::Trace> traces;
  explain::Explanation explanation;
  exporter::StackProfile profile;
  std::vector<analysis::Summary> summaries;  // one for each of kTables
};

// A column stands for `stride` step numbers, and shows the slowest so that no outlier is lost.
// [column, number, is warm-up, waiting for other ranks, the six phases] each.
void AddSteps(JsonWriter& json, const job::RankProfile& profile, int64_t first, int64_t stride) {
  std::map<int64_t, const job::Step*> columns;
  for (const job::Step& step : profile.steps) {
    const job::Step*& slowest = columns[(step.number - first) / stride];
    if (slowest == nullptr || std::pair(!step.is_left_out, step.length()) >
                                  std::pair(!slowest->is_left_out, slowest->length())) {
      slowest = &step;
    }
  }
  json.Array([&] {
    for (const auto& column : columns) {
      const job::Step& step = *column.second;
      json.Array([&] {
        json.Add(column.first).Add(step.number).Add(step.is_left_out ? 1 : 0);
        json.Add(step.causes.Sum(job::kWaitingForPeers) / 1000);
        for (const int64_t time : step.phases.times) json.Add(time / 1000);
      });
    }
  });
}

void AddAllSteps(JsonWriter& json, const job::Job& job, size_t limit) {
  const auto profiles =
      std::span(job.profiles).first(std::min(job.profiles.size(), json.max_items()));
  constexpr int64_t kMaxNumber = int64_t{1} << 61;
  int64_t first = kMaxNumber;
  int64_t last = -kMaxNumber;
  for (const job::RankProfile& profile : profiles) {
    for (const job::Step& step : profile.steps) {
      first = std::min(first, std::max(step.number, -kMaxNumber));
      last = std::max(last, std::min(step.number, kMaxNumber));
    }
  }
  const auto columns =
      std::clamp<int64_t>(static_cast<int64_t>(limit / (profiles.size() + 1)), 1, 240);
  const int64_t stride = profiles.empty() ? 1 : (last - first) / columns + 1;
  json.Key("stride").Add(stride).Key("steps").Array([&] {
    for (const job::RankProfile& profile : profiles) AddSteps(json, profile, first, stride);
  });
}

// Of the processes that take steps, and then of their workers.
void AddUsage(JsonWriter& json, const job::Job& job, int64_t start, size_t limit) {
  constexpr size_t kMostProcesses = 32;
  constexpr size_t kMostPoints = 300;
  std::vector<std::pair<store::Trace*, uint32_t>> processes;
  processes.reserve(job.profiles.size());
  for (const job::RankProfile& profile : job.profiles)
    processes.emplace_back(&profile.reader->trace(), profile.process);
  for (const job::RankProfile& profile : job.profiles) {
    store::Trace& trace = profile.reader->trace();
    for (uint32_t i = 0; i < trace.processes().size() && processes.size() < kMostProcesses; ++i) {
      if (trace.processes()[i].parent_pid == profile.pid) processes.emplace_back(&trace, i);
    }
  }
  processes.resize(std::min(processes.size(), kMostProcesses));
  json.Array([&] {
    for (const auto& process : processes) {
      for (const auto& counter : {model::kResidentCounter, model::kCpuCounter}) {
        const std::vector<analysis::Reading> readings = analysis::ReadCounter(
            *process.first, process.second, counter.role, {-model::kMaxTime, model::kMaxTime});
        json.Object([&] {
          json.Key("pid")
              .Add(process.first->processes()[process.second].pid)
              .Key("name")
              .Add(counter.quantity);
          json.Key("points").Array([&] {
            for (const analysis::Reading& each : Thinned(readings, std::min(limit, kMostPoints)))
              json.Time(each.time - start).Add(each.value);
          });
        });
      }
    }
  });
}

void AddTable(JsonWriter& json, const analysis::Summary& summary) {
  json.Key("count").Add(summary.rows.size());
  json.Key("rows").Objects(summary.rows, [&](const analysis::SummaryRow& row) {
    json.Key("name").Add(row.name).Key("calls").Add(row.totals.count);
    json.Key("self").Time(row.totals.self).Key("total").Time(row.totals.total);
    json.Key("gpu").Time(row.totals.device).Key("allocated").Add(row.totals.memory.allocated);
  });
}

// Everything shrinks with `detail`.
std::string DataOf(const Sources& sources, size_t detail) {
  const explain::Explanation& explanation = sources.explanation;
  int64_t start = model::kMaxTime;
  for (const store::Trace& trace : sources.traces) start = std::min(start, trace.info().start);
  JsonWriter json(kMaxTextBytes, std::max<size_t>(detail / 16, 6));
  json.Object([&] {
    json.Key("name").Add(std::filesystem::path(sources.traces.front().name()).filename().string());
    json.Key("files").Add(sources.traces.size());
    json.Key("events").Add(sources.summaries.front().events);
    json.Key("cause_names").Object([&] {
      for (const job::CauseName& name : job::kCauseNames) json.Key(name.key).Add(name.text);
    });
    json.Key("explanation").Object([&] { output::AddExplanationKeys(json, explanation); });
    AddAllSteps(json, *explanation.job, 2 * detail);
    AddFlames(json.Key("flames"), sources.profile, detail / 2);
    json.Key("timeline");
    explanation.path ? AddTimeline(json, *explanation.path, detail) : void(json.Null());
    json.Key("memory").Objects(
        sources.summaries.front().memory, [&](const analysis::MemoryUse& use) {
          json.Key("pid").Add(use.pid).Key("device").Add(use.device).Key("points").Array([&] {
            for (const analysis::MemoryUse::Point& point : use.timeline)
              json.Time(point.time - start).Add(point.bytes);
          });
        });
    AddUsage(json.Key("usage"), *explanation.job, start, detail / 16);
    json.Key("tables").Object([&] {
      for (size_t i = 0; i < kTables.size(); ++i) {
        json.Key(analysis::kGroupByNames[static_cast<size_t>(kTables[i])]);
        json.Object([&] { AddTable(json, sources.summaries[i]); });
      }
    });
  });
  return json.Take();
}

}  // namespace

absl::StatusOr<std::string> MakeReport(std::span<store::Trace> traces, std::optional<int64_t> step,
                                       const Progress& progress) {
  Sources sources;
  sources.traces = traces;
  ASSIGN_OR_RETURN(sources.explanation, explain::Explain(traces, {step, progress}));
  ASSIGN_OR_RETURN(sources.profile, exporter::ProfileStacks(traces, progress));
  for (const analysis::GroupBy group_by : kTables) {
    ASSIGN_OR_RETURN(sources.summaries.emplace_back(),
                     analysis::Summarize(traces, group_by, progress));
  }
  std::string data;
  for (size_t detail = 16384; detail > 0; detail /= 2) {
    data = DataOf(sources, detail);
    if (kPage.size() + data.size() <= kMaxBytes) break;
  }
  for (const store::Trace& trace : traces) RETURN_IF_ERROR(trace.status());
  std::string page(kPage);
  return page.replace(page.find(kDataMark), kDataMark.size(), data);
}

}  // namespace tracerd::report
