// Python's garbage collector, which stops every thread.
#include "trace/explain/finders.h"
#include "trace/explain/source_text.h"
#include "trace/explain/wording.h"
#include "trace/job/reader.h"

namespace tracerd::explain {

void FindGarbageCollection(const job::RankProfile& profile, Findings& findings) {
  Finding finding = FindingAbout(profile, job::AnyOf(job::Cause::kGarbageCollection));
  if (!profile.Matters(finding.cost, kNotableShare)) return;
  const std::vector<job::Account> accounts = profile.AccountsOf(finding.causes);
  int64_t longest = 0;
  for (const job::Step& step : profile.steps) {
    if (!step.is_left_out) longest = std::max(longest, step.causes[job::Cause::kGarbageCollection]);
  }
  std::vector<int64_t> numbers;
  int64_t paused = 0;
  for (const job::Step& step : profile.steps) {
    if (step.is_left_out || step.causes[job::Cause::kGarbageCollection] * 4 < longest) continue;
    numbers.push_back(step.number);
    paused += step.causes[job::Cause::kGarbageCollection];
  }
  finding.count = numbers.size();
  finding.each = paused / std::ssize(numbers);
  finding.place = accounts.front().place;
  finding.text =
      fmt::format("{} {} for garbage collection{}", WhichSteps(profile, numbers, "pause"),
                  FormatDuration(finding.each), Clause("started at", finding.place));
  finding.evidence.push_back(
      fmt::format("the longest pause in a step is {}; {} of the time was started {}",
                  FormatDuration(longest), Percent(accounts.front().time, finding.cost),
                  finding.place.empty() ? "at no known line" : "there"));
  finding.advice =
      "call gc.freeze() after start-up, or gc.disable() and collect on all ranks in the same step";
  if (SourceHas(profile.reader->trace(), finding.place, "*gc.collect(*")) {
    finding.text = fmt::format("{} {} for gc.collect(){}", WhichSteps(profile, numbers, "pause"),
                               FormatDuration(finding.each), Clause("called at", finding.place));
    finding.advice = "remove that call, or make it rarely; Python collects cycles by itself";
  }
  findings.push_back(std::move(finding));
}

}  // namespace tracerd::explain
