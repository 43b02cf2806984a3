// A compiler at work on a function that it has compiled before.
#include "base/statistics.h"
#include "trace/explain/busy_lines.h"
#include "trace/explain/finders.h"
#include "trace/explain/wording.h"
#include "trace/job/reader.h"

namespace tracerd::explain {
namespace {

// Another compiler, such as JAX's, shows only in samples.
void FindInSamples(const job::RankProfile& profile, Finding finding, Findings& findings) {
  constexpr uint64_t kFewestTimes = 3;
  if (!profile.Matters(finding.cost, kLargeShare)) return;
  const std::vector<job::Interval> judged = profile.JudgedIntervals();
  finding.count = 0;
  bool was_compiling = false;
  for (const auto samples = OwnSamples(profile); const analysis::Sample& sample : *samples) {
    const bool compiles = profile.reader->stacks()[sample.stack].Has(model::CodeRole::kCompile) &&
                          sample.OwnTimeIn(judged) > 0;
    finding.count += !std::exchange(was_compiling, compiles) && compiles ? 1 : 0;
  }
  if (finding.count == 0) return;
  finding.each = finding.cost / static_cast<int64_t>(finding.count);
  finding.place = profile.AccountsOf(finding.causes).front().place;
  finding.text = fmt::format("{} of the time goes to compiling, about {}{}",
                             Percent(finding.cost, profile.judged_time),
                             Plural(finding.count, "time"), Clause("called from", finding.place));
  if (finding.count < kFewestTimes) finding.doubt = "it may be start-up, and not come again";
  finding.advice = "each new shape or static argument compiles again: pad inputs to a few shapes";
  findings.push_back(std::move(finding));
}

}  // namespace

void FindRecompilation(const job::RankProfile& profile, Findings& findings) {
  Finding finding = FindingAbout(profile, job::AnyOf(job::Cause::kCompile));
  if (profile.ops == 0 && profile.failed_guards.empty())
    return FindInSamples(profile, std::move(finding), findings);
  finding.cost = 0;
  std::vector<int64_t> lengths;
  std::vector<int64_t> numbers;
  std::map<std::pair<std::string, uint32_t>, int64_t> by_line;
  int64_t most = -1;
  size_t in_warm_up = 0;
  for (const job::Compilation& each : profile.compilations) {
    const job::Step* step = profile.StepAt(each.start);
    if (!each.is_again || step == nullptr) continue;
    in_warm_up += step->is_left_out ? 1 : 0;
    numbers.push_back(step->number);
    finding.cost += lengths.emplace_back(each.length());
    const int64_t there = by_line[{each.place.file, each.place.line}] += each.length();
    if (there > most) finding.place = each.place;
    most = std::max(most, there);
  }
  // A flight recorder has the spans of few compilations, but each one's guard, and samples.
  uint64_t guards = 0;
  for (const job::CompilerReason& guard : profile.failed_guards) guards += guard.count;
  const int64_t sampled = profile.causes[job::Cause::kCompile];
  if (guards > lengths.size() && sampled > finding.cost) {
    finding.cost = sampled;
    finding.place = profile.AccountsOf(finding.causes).front().place;
    lengths.assign(guards, sampled / static_cast<int64_t>(guards));
    numbers.clear();
  }
  // The second compilation, which makes a changed shape dynamic, is part of starting up.
  const bool is_start_up = lengths.size() == 1 && in_warm_up == 1;
  if (is_start_up || !profile.Matters(finding.cost, kNotableShare)) return;
  finding.count = lengths.size();
  finding.each = Median(lengths);
  finding.text =
      fmt::format("torch.compile recompiles {}, for {} in all{}", Plural(lengths.size(), "time"),
                  FormatDuration(finding.cost), Clause("called from", finding.place));
  if (profile.has_steps && !numbers.empty()) {
    finding.evidence.push_back(fmt::format("typically {} each, from step {} to step {}",
                                           FormatDuration(finding.each), Quantile(numbers, 0),
                                           Quantile(numbers, 1)));
  }
  if (in_warm_up == lengths.size()) finding.doubt = "all were in warm-up, and may not come again";
  finding.advice =
      "run with TORCH_LOGS=recompiles to see which guard fails; pad the shapes or mark them "
      "dynamic";
  if (!profile.failed_guards.empty()) {
    const job::CompilerReason& guard =
        *std::ranges::max_element(profile.failed_guards, {}, &job::CompilerReason::count);
    finding.text +=
        fmt::format("; the guard that fails is `{}`{}", guard.text, Clause("from", guard.place));
    if (guard.place.file.starts_with('/')) finding.place = guard.place;
    finding.advice =
        "keep that value the same, pass it as a tensor, or for a size, pad it or mark it dynamic";
  }
  findings.push_back(std::move(finding));
}

}  // namespace tracerd::explain
