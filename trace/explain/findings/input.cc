// Waiting for the DataLoader, as the loop felt it: what prefetching or a busy GPU hid is not
// counted.
#include "base/statistics.h"
#include "trace/explain/drill_down.h"
#include "trace/explain/finders.h"
#include "trace/explain/source_text.h"
#include "trace/explain/wording.h"
#include "trace/job/reader.h"

namespace tracerd::explain {
namespace {

// The steps whose waits make up the cost, without the many that only pick up a ready batch.
std::vector<const job::Step*> FindStalls(const job::RankProfile& profile) {
  // Picking up a batch takes time too, which only counts if the job is bound by it.
  const int64_t input = profile.causes[job::Cause::kInput];
  const bool is_bound =
      input > profile.causes.Sum(job::kHostCauses) && profile.Matters(input, 1.0 / 3);
  const int64_t shortest = is_bound ? 1 : 2'000'000;
  std::vector<std::pair<double, double>> waits;
  for (const job::Step& step : profile.steps) {
    const int64_t wait = step.causes[job::Cause::kInput];
    if (!step.is_left_out && wait >= shortest) waits.emplace_back(wait, wait);
  }
  // Each wait is weighted by its length, so half of the time is in waits at least this long.
  const auto typical = static_cast<int64_t>(WeightedMedian(waits, std::greater()).value_or(0));
  std::vector<const job::Step*> stalls;
  for (const job::Step& step : profile.steps) {
    const bool is_stall = step.causes[job::Cause::kInput] >= std::max(typical / 3, shortest);
    if (is_stall && !step.is_left_out && (step.is_detailed || !profile.gpu))
      stalls.push_back(&step);
  }
  return stalls;
}

}  // namespace

void FindInputStalls(const job::RankProfile& profile, Findings& findings) {
  if (!profile.Matters(profile.causes[job::Cause::kInput], kLargeShare)) return;
  const std::vector<const job::Step*> stalls = FindStalls(profile);
  Finding finding = FindingAbout(profile, job::AnyOf(job::Cause::kInput));
  std::vector<int64_t> numbers;
  std::vector<int64_t> waits;
  std::vector<job::Interval> intervals;
  int64_t stalled = 0;
  for (const job::Step* step : stalls) {
    numbers.push_back(step->number);
    stalled += waits.emplace_back(step->causes[job::Cause::kInput]);
    intervals.push_back(*step);
  }
  // On a GPU, a flight recorder's detailed steps stand for the others.
  if (!profile.gpu || stalls.empty()) finding.cost = stalled;
  if (!profile.Matters(finding.cost, kLargeShare)) return;

  const Stretches read{&profile, "", Thinned(intervals, MostStepsToRead(profile))};
  const LoaderWork work = FindLoaderWork(read);
  const job::Place loop = profile.AccountsOf(finding.causes).front().place;
  finding.count = stalls.size();
  finding.each = Median(waits);
  finding.place = work.place.empty() ? loop : work.place;
  finding.text = fmt::format(
      "{} {} for {}{}", WhichSteps(profile, numbers, "wait"), FormatDuration(finding.each),
      work.worker ? fmt::format("DataLoader worker {}", *work.worker) : "the DataLoader",
      work.place.empty() ? Clause("at", loop) : " in " + job::FunctionAndPlace(work.place));
  finding.evidence.push_back(
      fmt::format("{} of {} to {}, the first in step {}{}", Plural(stalls.size(), "wait"),
                  FormatDuration(Quantile(waits, 0)), FormatDuration(Quantile(waits, 1)),
                  numbers.front(), Clause("at", loop)));
  if (work.place.empty()) {
    finding.advice = HowToLearnTheLine(profile);
  } else {
    finding.evidence.push_back(fmt::format("meanwhile {} spent {} of the fetch on that line",
                                           work.worker
                                               ? fmt::format("the worker (pid {})", work.worker_pid)
                                           : work.workers > 0 ? Plural(work.workers, "worker")
                                                              : "the loop's own process",
                                           Percent(work.time_there, work.time_seen)));
    if (!work.below.empty()) {
      finding.evidence.push_back(fmt::format("below it, most is in {}, of the package {}",
                                             job::FunctionAndPlace(work.below),
                                             model::PackageOf(work.below.file)));
    }
    finding.advice =
        work.workers == 0
            ? "make that line faster, or give the DataLoader num_workers"
            : "make that line faster, or hide it with more num_workers or prefetch_factor";
  }
  if (work.restarts >= 2 && work.restarts * 2 >= read.intervals.size()) {
    finding.text = fmt::format("the DataLoader starts new workers in each epoch, so {} {}{}",
                               WhichSteps(profile, numbers, "wait"), FormatDuration(finding.each),
                               Clause("at", loop));
    finding.place = FindInSource(profile.reader->trace(), "DataLoader(");
    if (finding.place.empty()) finding.place = loop;
    finding.advice = "make the DataLoader once, with persistent_workers=True";
  } else if (work.queued_share >= 1.0 / 3) {
    finding.doubt =
        fmt::format("the workers waited for a core in {:.0f}% of their time, which is not counted",
                    100 * work.queued_share);
    finding.cost = Scaled(finding.cost, 1 - work.queued_share);
    finding.advice =
        "make that line faster, or give the job more cores; more workers will not help";
  }
  findings.push_back(std::move(finding));
}

}  // namespace tracerd::explain
