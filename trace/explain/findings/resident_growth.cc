// A process, or one of its workers, whose resident memory grows steadily to the end.
#include <cmath>

#include "base/statistics.h"
#include "trace/analysis/samples.h"
#include "trace/explain/finders.h"
#include "trace/explain/growth_sites.h"
#include "trace/explain/source_text.h"
#include "trace/explain/wording.h"
#include "trace/job/reader.h"

namespace tracerd::explain {
namespace {

constexpr size_t kFewestReadings = 4;
constexpr size_t kMostReadings = 96;
constexpr double kLeastGrowth = 24 << 20;
// Less may be a cache, or the allocator, that has yet to settle.
constexpr double kSureGrowth = 96 << 20;
constexpr size_t kMostWorkers = 64;

struct Growth {
  uint32_t process = 0;
  job::Interval window;
  double per_ns = 0;
  double first = 0;
  double last = 0;

  double total() const { return per_ns * static_cast<double>(window.length()); }
};

std::optional<Growth> FindGrowth(store::Trace& trace, uint32_t process, job::Interval window) {
  std::vector<analysis::Reading> readings = Thinned(
      analysis::ReadCounter(trace, process, model::Role::kResidentMemory, window), kMostReadings);
  if (readings.size() < kFewestReadings) return std::nullopt;
  std::vector<std::pair<double, double>> points;
  points.reserve(readings.size());
  for (const analysis::Reading& each : readings)
    points.emplace_back(each.time - readings.front().time, each.value);
  // Much is allocated once, early on. A leak goes on at the same rate in the last part.
  const std::span<const std::pair<double, double>> all = points;
  const Line line = FitLine(all.subspan(all.size() / 5));
  const size_t part = std::max(all.size() / 3, kFewestReadings - 1);
  const Growth growth{process,
                      {readings.front().time, readings.back().time},
                      line.slope,
                      points.front().second,
                      points.back().second};
  std::vector<double> distances;
  distances.reserve(points.size());
  for (const auto& [x, y] : points) distances.push_back(std::abs(y - line.At(x)));
  const bool is_steady =
      FitLine(all.last(part)).slope >= line.slope / 2 &&
      FitLine(all.subspan((all.size() - part) / 2, part)).slope >= line.slope / 3 &&
      8 * Median(distances) <= growth.total();
  return is_steady && growth.total() >= kLeastGrowth ? std::optional(growth) : std::nullopt;
}

// The compiler keeps what it makes.
job::Interval LongestWithoutCompiling(const job::RankProfile& profile, job::Interval whole) {
  job::Interval longest{whole.start, whole.start};
  for (const job::Compilation& each : profile.compilations) {
    const job::Interval before{whole.start, std::clamp(each.start, whole.start, whole.end)};
    if (before.length() > longest.length()) longest = before;
    whole.start = std::clamp(each.end, whole.start, whole.end);
  }
  return whole.length() > longest.length() ? whole : longest;
}

std::vector<job::Place> ListLinesThatRan(const job::RankProfile& profile,
                                         const std::vector<TouchingLine>& sampled, bool is_worker) {
  constexpr size_t kMostLines = 200;
  std::vector<job::Place> places;
  places.reserve(sampled.size());
  for (const TouchingLine& line : sampled) places.push_back(line.place);
  for (const job::Account& account : profile.accounts) {
    if (!is_worker && std::ranges::find(places, account.place) == places.end())
      places.push_back(account.place);
    if (places.size() >= kMostLines) break;
  }
  return places;
}

void Locate(const job::RankProfile& profile, const Growth& growth, Finding& finding) {
  const bool is_worker = growth.process != profile.process;
  const std::vector<TouchingLine> lines = FindTouchingLines(profile, growth.process, growth.window);
  const auto outside = std::ranges::find(lines, false, &TouchingLine::is_model_work);
  const bool is_outside =
      outside != lines.end() && static_cast<double>(outside->bytes) >= growth.total() / 4;
  const std::optional<UnusedGraph> graph = is_worker ? std::nullopt : FindUnusedGraph(profile);
  const job::Place keeping =
      FindKeepingLine(profile.reader->trace(), ListLinesThatRan(profile, lines, is_worker));
  finding.advice = "find the list or cache that keeps that line's result, and bound it";
  if (graph && (graph->is_summed || (!is_outside && keeping.empty()))) {
    DescribeKeptGraph(*graph, finding);
  } else if (is_outside) {
    finding.place = outside->place;
    finding.text += ", most of all in " + job::FunctionAndPlace(finding.place);
    finding.evidence.push_back(fmt::format("samples saw that line touch about {} of new pages",
                                           FormatBytes(outside->bytes)));
    if (!keeping.empty() && keeping != finding.place)
      finding.evidence.push_back("values are kept at " + job::ShortPlace(keeping));
  } else if (!keeping.empty()) {
    finding.place = keeping;
    finding.text += Clause("perhaps through what is kept at", keeping);
    finding.doubt = "only that line's text points to it";
    finding.advice = "keep less there: a number, or a bounded number of tensors";
  } else {
    const auto busiest = std::ranges::max_element(lines, {}, [](const TouchingLine& line) {
      return std::pair(!line.is_model_work, line.time);
    });
    finding.doubt = "the trace does not show which line's memory is kept";
    if (outside != lines.end() &&
        Ratio(busiest->time, growth.window.length()) >= kNotableShare / 2) {
      finding.place = busiest->place;
      finding.text += ", perhaps in " + job::FunctionAndPlace(finding.place);
      finding.doubt = "that is only the line that runs most outside the model";
    }
    finding.advice =
        profile.has_memory
            ? "no tensor accounts for it; look for it with tracemalloc, or in a native library"
            : "--record memory shows which line's tensors stay alive";
  }
}

std::vector<Growth> FindGrowingWorkers(const job::RankProfile& profile, job::Interval window) {
  store::Trace& trace = profile.reader->trace();
  std::vector<Growth> workers;
  for (uint32_t process = 0; process < trace.processes().size() && workers.size() < kMostWorkers;
       ++process) {
    const model::Process& child = trace.processes()[process];
    if (child.parent_pid != profile.pid || process == profile.process ||
        model::IsHelperCommand(child.command))
      continue;
    // One that lives for an epoch gives its memory back.
    const std::optional<Growth> growth = FindGrowth(trace, process, window);
    if (growth && growth->window.length() >= window.length() / 2) workers.push_back(*growth);
  }
  return workers;
}

}  // namespace

void FindResidentGrowth(const job::RankProfile& profile, Findings& findings) {
  store::Trace& trace = profile.reader->trace();
  const std::vector<job::Interval> judged = profile.JudgedIntervals();
  if (judged.empty() || (profile.has_steps && profile.judged_steps < kFewestStepsForGrowth)) return;
  const job::Interval window =
      LongestWithoutCompiling(profile, {judged.front().start, judged.back().end});
  std::vector<Growth> workers = FindGrowingWorkers(profile, window);
  std::optional<Growth> own = FindGrowth(trace, profile.process, window);
  const auto steps = std::ranges::count_if(profile.steps, [&](const job::Step& step) {
    return step.end > window.start && step.end <= window.end;
  });
  const double step_time = Ratio(window.length(), std::max<int64_t>(steps, 1));
  int64_t in_tensors = 0;
  for (const Finding& other : findings)
    in_tensors += other.profile == &profile ? other.bytes_per_step : 0;

  const bool is_per_step = profile.has_steps && !trace.processes()[profile.process].is_server;
  const auto add = [&](const Growth& growth, double per_ns, const std::string& whose) {
    Finding& finding = findings.emplace_back(FindingAbout(profile, 0));
    finding.kind = "memory_growth";
    finding.pid = trace.processes()[growth.process].pid;
    finding.bytes_per_step = profile.has_steps ? Scaled(1, per_ns * step_time) : 0;
    const bool is_sure =
        per_ns * static_cast<double>(growth.window.length()) >= kSureGrowth && profile.has_steps;
    finding.urgency = is_sure ? Urgency::kGrowth : Urgency::kCost;
    finding.grows = true;
    finding.text =
        fmt::format("{}memory grows {}", whose,
                    is_per_step ? FormatBytes(finding.bytes_per_step) + " per step"
                                : FormatBytes(Scaled(1'000'000'000, per_ns)) + " a second");
    finding.evidence.push_back(fmt::format(
        "the RSS of pid {} went from {} to {} in {}, and was still growing", *finding.pid,
        FormatBytes(static_cast<uint64_t>(growth.first)),
        FormatBytes(static_cast<uint64_t>(growth.last)), FormatDuration(growth.window.length())));
    Locate(profile, growth, finding);
    if (!is_sure && finding.doubt.empty())
      finding.doubt = "it may be a buffer or a cache that has yet to fill";
  };
  if (own && own->per_ns * step_time > 2.0 * static_cast<double>(in_tensors))
    add(*own, own->per_ns, "");
  if (workers.empty()) return;
  double together = 0;
  for (const Growth& growth : workers) together += growth.per_ns;
  add(*std::ranges::max_element(workers, {}, &Growth::per_ns), together,
      workers.size() == 1 ? "a worker's " : fmt::format("{} workers' ", workers.size()));
}

}  // namespace tracerd::explain
