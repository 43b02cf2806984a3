#include "trace/explain/run_parts.h"

#include "base/statistics.h"
#include "trace/analysis/intervals.h"
#include "trace/explain/busy_lines.h"
#include "trace/job/reader.h"

namespace tracerd::explain {
namespace {

// Without what has another name, or is the machine's doing.
int64_t WorkIn(const job::Step& step, std::span<const job::Interval> saving) {
  constexpr job::CauseSet kNamed = job::AnyOf(job::Cause::kCompile, job::Cause::kGarbageCollection,
                                              job::Cause::kCoreWait, job::Cause::kGil);
  return step.length() - step.causes.Sum(kNamed) - analysis::Overlap(saving, step);
}

std::vector<job::Interval> FindSaving(const job::RankProfile& profile) {
  std::vector<job::Interval> saving;
  for (const job::SampledGap& gap : profile.gaps) {
    if (profile.reader->stacks()[gap.stack].saves) saving.push_back(gap);
  }
  return saving;
}

}  // namespace

std::vector<std::pair<const job::Step*, int64_t>> FindEvaluations(const job::RankProfile& profile) {
  const std::vector<job::Interval> saving = FindSaving(profile);
  std::vector<int64_t> training;
  for (const job::Step& step : profile.steps) {
    const job::StepKind& kind = profile.kinds[step.kind];
    if (!step.is_left_out && kind.trains && !kind.evaluates)
      training.push_back(WorkIn(step, saving));
  }
  std::vector<std::pair<const job::Step*, int64_t>> evaluations;
  if (training.empty()) return evaluations;
  const int64_t usual = Median(std::move(training));
  for (const job::Step& step : profile.steps) {
    const job::StepKind& kind = profile.kinds[step.kind];
    const int64_t added = WorkIn(step, saving) - (kind.trains ? usual : 0);
    if (!step.is_left_out && kind.evaluates && added > 0) evaluations.emplace_back(&step, added);
  }
  return evaluations;
}

Run DivideRun(const job::RankProfile& profile) {
  Run run;
  if (!profile.has_steps) {
    run.parts[RunPart::kSteps] = profile.judged_time;
    return run;
  }
  const auto samples = OwnSamples(profile);
  const job::Step& first = profile.steps.front();
  job::Interval whole{first.start, profile.steps.back().end};
  run.start_up = {whole.start, whole.start};
  run.ending = {whole.end, whole.end};
  if (first.is_start_up) {
    if (!samples->empty()) whole.start = std::min(whole.start, samples->front().start);
    run.start_up = {whole.start,
                    first.end - std::min(profile.kinds.front().median, first.end - whole.start)};
  }
  if (!samples->empty() && profile.trains &&
      profile.reader->trace().processes()[profile.process].is_gone)
    run.ending.end = whole.end = std::max(whole.end, samples->back().end);

  run.parts[RunPart::kStartUp] = run.start_up.length();
  run.parts[RunPart::kEnding] = run.ending.length();
  run.parts[RunPart::kSteps] = run.ending.start - run.start_up.end;
  const auto move = [&](job::Interval interval, int64_t time, RunPart to) {
    int64_t& from = run.parts[interval.start < run.start_up.end   ? RunPart::kStartUp
                              : interval.start < run.ending.start ? RunPart::kSteps
                                                                  : RunPart::kEnding];
    time = std::clamp<int64_t>(time, 0, std::max<int64_t>(from, 0));
    from -= time;
    run.parts[to] += time;
  };
  for (const job::Compilation& each : profile.compilations)
    move(each, each.length(), RunPart::kCompilation);
  for (const job::Interval& each : FindSaving(profile))
    move(each, each.length(), RunPart::kCheckpoints);
  for (const auto& [step, time] : FindEvaluations(profile)) move(*step, time, RunPart::kEvaluation);
  for (const analysis::Sample& sample : *samples) {
    const job::StackFacts& facts = profile.reader->stacks()[sample.stack];
    if (sample.end <= run.start_up.end && facts.Imports() && !facts.Has(model::CodeRole::kCompile))
      run.imports += sample.length();
    if (sample.start >= run.ending.start && facts.saves)
      move(sample, sample.length(), RunPart::kCheckpoints);
  }
  return run;
}

}  // namespace tracerd::explain
