// Lines that take a tenth of the time outside ops. With a GPU, gpu_idle has that time.
#include "base/statistics.h"
#include "trace/analysis/intervals.h"
#include "trace/explain/busy_lines.h"
#include "trace/explain/drill_down.h"
#include "trace/explain/finders.h"
#include "trace/explain/wording.h"
#include "trace/job/reader.h"

namespace tracerd::explain {
namespace {

bool HasAllOps(const job::RankProfile& profile) {
  return profile.ops != 0 && std::ranges::all_of(profile.steps, [](const job::Step& step) {
           return step.is_detailed || step.is_left_out;
         });
}

// Without ops to go by, the interpreter's way to each of a line's ops looks like its own work.
int64_t DispatchTimeOf(const job::RankProfile& profile, const BusyLine& line) {
  constexpr int64_t kDispatchOfAnOp = 5'000;
  int64_t calls = 0;
  for (const job::Account& account : profile.accounts) {
    const auto is_its = [&](const auto& each) { return each.first == account.place; };
    if (account.phase != job::Phase::kBackward && std::ranges::any_of(line.lines, is_its))
      calls += static_cast<int64_t>(account.calls);
  }
  return calls * kDispatchOfAnOp;
}

void SayHowOften(const job::RankProfile& profile, const BusyLine& line, Finding& finding) {
  if (!profile.has_steps) {
    finding.count = line.intervals.size();
    finding.each = line.time / std::ssize(line.intervals);
    finding.text = fmt::format("{} of the time goes to {}", Percent(line.time, profile.judged_time),
                               line.Describe());
    return;
  }
  std::vector<std::pair<double, double>> weighted;
  for (const job::Step& step : profile.steps) {
    const auto time = static_cast<double>(analysis::Overlap(line.intervals, step));
    if (time > 0) weighted.emplace_back(time, time);
  }
  const auto typical = static_cast<int64_t>(WeightedMedian(weighted, std::greater()).value_or(0));
  std::vector<int64_t> numbers;
  for (const job::Step& step : profile.steps) {
    if (!step.is_left_out && analysis::Overlap(line.intervals, step) >= typical / 3)
      numbers.push_back(step.number);
  }
  // A sample or two in a step do not show which steps run the line.
  const bool is_rare =
      numbers.size() * 3 <= profile.judged_steps && typical / 3 >= PeriodOf(profile);
  finding.count = is_rare ? numbers.size() : profile.judged_steps;
  finding.each = finding.cost / static_cast<int64_t>(std::max<uint64_t>(finding.count, 1));
  finding.text =
      is_rare ? fmt::format("{} {} {}", WhichSteps(profile, numbers, "spend"),
                            FormatDuration(finding.each), line.Describe())
              : fmt::format("{} goes to {}", PerStep(profile, finding.cost), line.Describe());
}

void FollowWait(const job::RankProfile& profile, const BusyLine& line, Finding& finding) {
  using enum model::Wait;
  const bool may_await_work = line.wait() == kLock || line.wait() == kPipe ||
                              line.wait() == kChild ||
                              profile.reader->stacks()[line.stack].Has(model::CodeRole::kChildWait);
  const std::optional<OtherWork> work =
      may_await_work ? FindAwaitedWork(profile, line.intervals) : std::nullopt;
  if (!work) return;
  finding.text += fmt::format(", while {} is in {}", work->who, job::FunctionAndPlace(work->place));
  if (!model::IsInstalledFile(work->place.file))
    finding.waits_at = std::exchange(finding.place, work->place);
  finding.urgency = Urgency::kCost;
  finding.cost = line.time;
}

// A library's Python that runs an op now and then, as deepcopy does, leaves gaps that are each too
// short for a sample. Its samples are therefore counted whole, up to its lines' time outside ops.
std::vector<BusyLine> FindLinesBetweenOps(const job::RankProfile& profile) {
  const job::Stacks& stacks = profile.reader->stacks();
  const job::OpLines& ops = profile.reader->marks(profile.process).op_lines;
  const std::vector<job::Interval> judged = profile.JudgedIntervals();
  const auto samples = OwnSamples(profile);
  std::vector<job::SampledGap> gaps;
  for (const analysis::Sample& sample : *samples) {
    const int64_t time = sample.OwnTimeIn(judged);
    if (time > 0 && sample.is_running() && sample.holds_gil &&
        stacks[sample.stack].own != sample.stack && !stacks.IsModelWork(sample, ops, true))
      gaps.push_back({{sample.end - time, sample.end}, sample.stack, sample.wait, true});
  }
  std::vector<BusyLine> lines = FindBusyLines(profile, gaps);
  for (BusyLine& line : lines) {
    int64_t outside_ops = 0;
    for (const job::Account& account : profile.accounts) {
      const auto is_its = [&](const auto& each) { return each.first == account.place; };
      if (account.cause == job::Cause::kPython && std::ranges::any_of(line.lines, is_its))
        outside_ops += account.time;
    }
    line.Limit(outside_ops);
  }
  // Healthy loops of tiny ops spend a tenth in such helpers as clip_grad_norm_.
  std::erase_if(lines,
                [&](const BusyLine& line) { return !profile.Matters(line.time, 2 * kLargeShare); });
  return lines;
}

std::vector<BusyLine> FindLines(const job::RankProfile& profile) {
  std::vector<BusyLine> lines = FindBusyLines(profile, profile.gaps);
  if (!HasAllOps(profile)) return lines;
  for (BusyLine& line : FindLinesBetweenOps(profile)) {
    const auto same = std::ranges::find(lines, line.call_site, &BusyLine::call_site);
    if (same == lines.end()) {
      lines.push_back(std::move(line));
    } else if (same->time < line.time / 2) {
      *same = std::move(line);
    }
  }
  return lines;
}

void FindSampledLines(const job::RankProfile& profile, Findings& findings) {
  const bool has_all_ops = HasAllOps(profile);
  const job::OpLines& ops = profile.reader->marks(profile.process).op_lines;
  for (const BusyLine& line : FindLines(profile)) {
    const int64_t cost = line.time - (has_all_ops ? 0 : DispatchTimeOf(profile, line));
    if (!profile.Matters(cost, kLargeShare) || line.IsIdle(profile)) continue;
    Finding& finding =
        findings.emplace_back(FindingAbout(profile, job::AnyOf(job::Cause::kPython)));
    finding.cost = cost;
    finding.place = line.place;
    finding.is_of_one_line = true;
    SayHowOften(profile, line, finding);
    finding.evidence = line.Evidence(profile);
    finding.advice = line.Advice();
    if (line.LooksLikeOps(profile)) {
      finding.cost = 0;
      finding.advice =
          "this may be the job's own arithmetic; --record native shows the code below it";
    }
    FollowWait(profile, line, finding);
    const bool is_frameworks =
        ops.driver != 0 && model::IsInstalledFile(line.place.file) && !line.saves;
    if (is_frameworks && line.wait() == model::Wait::kNone &&
        !profile.Matters(cost, 2 * kLargeShare))
      finding.doubt = "it is the framework's own work, which a setting may or may not avoid";
    if (!has_all_ops && line.time / kFewestSamples < PeriodOf(profile))
      finding.doubt =
          "only a sample or two saw it; record for longer, or with a higher --sample-rate";
  }
}

// Without samples, only the whole of the time outside ops is known.
void FindUnsampledPython(const job::RankProfile& profile, Findings& findings) {
  // Between short ops, healthy jobs spend over half of their time there.
  constexpr double kMostOfTheTime = 0.75;
  constexpr int64_t kLeastPerStep = 5'000'000;
  if (profile.ops == 0 || !profile.has_steps) return;
  std::vector<job::Interval> steps;
  std::vector<int64_t> times;
  for (const job::Step& step : profile.steps) {
    if (step.is_left_out || !step.is_detailed) continue;
    steps.push_back(step);
    times.push_back(step.causes[job::Cause::kPython]);
  }
  const int64_t usual = Median(times);
  const int64_t steady = Scaled(usual, static_cast<double>(profile.judged_steps));
  if (usual < kLeastPerStep || !profile.Matters(steady, kMostOfTheTime)) return;

  const Extra extra = FindExtra({&profile, "", Thinned(steps, 32)}, {&profile, "", {}},
                                ~job::AnyOf(job::Cause::kPython));
  Finding& finding = findings.emplace_back(FindingAbout(profile, job::AnyOf(job::Cause::kPython)));
  finding.count = profile.judged_steps;
  finding.each = usual;
  finding.place = extra.place;
  finding.text = fmt::format(
      "{} goes to {}{}", PerStep(profile, finding.cost), NameOf(job::Cause::kPython).text,
      extra.lacks_line ? Clause("most of all before", extra.place) : ", most of all " + extra.text);
  finding.advice = extra.lacks_line
                       ? HowToLearnTheLine(profile)
                       : "make that line faster, or move it to a DataLoader's worker or a thread";
  if (extra.lacks_line && !profile.trains) finding.doubt = "it may be a server's wait for requests";
}

}  // namespace

void FindSlowPython(const job::RankProfile& profile, Findings& findings) {
  if (profile.gpu || !profile.requests.empty()) return;
  profile.has_samples ? FindSampledLines(profile, findings)
                      : FindUnsampledPython(profile, findings);
}

}  // namespace tracerd::explain
