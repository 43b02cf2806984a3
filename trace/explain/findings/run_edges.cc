// The parts of a run that are not its training steps: start-up, evaluation, and what follows.
#include "base/statistics.h"
#include "trace/analysis/intervals.h"
#include "trace/explain/busy_lines.h"
#include "trace/explain/drill_down.h"
#include "trace/explain/finders.h"
#include "trace/explain/run_parts.h"
#include "trace/explain/wording.h"
#include "trace/job/reader.h"

namespace tracerd::explain {
namespace {

constexpr double kShareOfTheRun = 0.25;
constexpr int64_t kShortestEdge = 1'000'000'000;

void FindEdge(const job::RankProfile& profile, const Run& run, job::Interval edge,
              std::string_view name, Findings& findings) {
  const auto samples = OwnSamples(profile);
  std::vector<job::SampledGap> gaps;
  for (const analysis::Sample& sample : *samples) {
    const int64_t start = std::max(sample.start, edge.start);
    const int64_t time = sample.OwnTimeIn({&edge, 1});
    if (time > 0 && !profile.reader->stacks()[sample.stack].Has(model::CodeRole::kCompile))
      gaps.push_back({{start, start + time}, sample.stack, sample.wait, sample.holds_gil});
  }
  const std::vector<BusyLine> lines = FindBusyLines(profile, gaps);
  if (lines.empty()) return;
  const BusyLine& line = lines.front();
  if (line.time < kShortestEdge || Ratio(line.time, run.parts.Sum()) < kShareOfTheRun) return;
  Finding& finding = findings.emplace_back(FindingAbout(profile, 0));
  finding.cost = finding.each = line.time;
  finding.count = 1;
  finding.whole = run.parts.Sum();
  finding.place = line.place;
  finding.text = fmt::format("{}, {} goes to {}", name, FormatDuration(line.time), line.Describe());
  finding.evidence = line.Evidence(profile);
  finding.advice = "make that line faster, or do its work once and keep the result in a file";
  if (line.time >= profile.judged_time) return;
  finding.urgency = Urgency::kMinor;
  finding.doubt = "it is paid once, and so matters less in a longer run";
}

// A loader or a line that is slow in those steps, and mostly there, has a finding of its own.
int64_t ClaimedByOthers(const job::RankProfile& profile, std::span<const job::Interval> steps) {
  int64_t claimed = 0;
  const auto claim = [&](int64_t there, int64_t all) {
    if (profile.Matters(all, kLargeShare) && there > all / 2) claimed += there;
  };
  int64_t waits = 0;
  for (const job::Interval& step : steps)
    waits += profile.StepAt(step.start)->causes[job::Cause::kInput];
  claim(waits, profile.causes[job::Cause::kInput]);
  for (const BusyLine& line : FindBusyLines(profile, profile.gaps)) {
    int64_t there = 0;
    for (const job::Interval& step : steps) there += analysis::Overlap(line.intervals, step);
    if (!line.saves) claim(there, line.time);
  }
  return claimed;
}

}  // namespace

void FindSlowStartUp(const job::RankProfile& profile, Findings& findings) {
  const Run run = DivideRun(profile);
  FindEdge(profile, run, run.start_up, "before the first step", findings);
}

void FindSlowEnding(const job::RankProfile& profile, Findings& findings) {
  if (std::ranges::any_of(findings, &Finding::IsFatal)) return;
  const Run run = DivideRun(profile);
  FindEdge(profile, run, run.ending, "after the last step", findings);
}

void FindCostlyEvaluation(const job::RankProfile& profile, Findings& findings) {
  Finding finding = FindingAbout(profile, 0);
  Stretches evaluating{&profile, "", {}};
  std::vector<int64_t> numbers;
  for (const auto& [step, time] : FindEvaluations(profile)) {
    finding.cost += time;
    evaluating.intervals.push_back(*step);
    // One evaluation can be many steps.
    if (step == profile.steps.data() || !profile.kinds[step[-1].kind].evaluates ||
        profile.kinds[step->kind].trains)
      numbers.push_back(step->number);
  }
  if (numbers.empty()) return;
  finding.cost -= ClaimedByOthers(profile, evaluating.intervals);
  if (!profile.Matters(finding.cost, kShareOfTheRun)) return;
  finding.count = numbers.size();
  finding.each = finding.cost / std::ssize(numbers);
  finding.place = FindBranch(evaluating, finding.cost);
  finding.text =
      fmt::format("evaluation takes {} of the time: {} {} on it{}",
                  Percent(finding.cost, profile.judged_time), WhichSteps(profile, numbers, "spend"),
                  FormatDuration(finding.each), Clause("called at", finding.place));
  finding.advice = "evaluate less often, or on fewer batches";
  if (numbers.size() < 3) finding.doubt = "so few evaluations do not show how often it runs";
  findings.push_back(std::move(finding));
}

}  // namespace tracerd::explain
