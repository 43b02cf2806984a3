#include "trace/digest/step_losses.h"

#include "base/statistics.h"
#include "trace/analysis/intervals.h"
#include "trace/explain/busy_lines.h"
#include "trace/explain/drill_down.h"
#include "trace/job/ledger.h"
#include "trace/job/reader.h"
#include "trace/job/sweep.h"

namespace tracerd::digest {
namespace {

using job::Cause;
using model::Interval;

// The host loses these whatever line it is at.
constexpr job::CauseSet kAlwaysLost =
    job::kInCollectives | job::AnyOf(Cause::kInput, Cause::kGarbageCollection, Cause::kCompile,
                                     Cause::kCoreWait, Cause::kGil);
// Smaller lines are the loop's own upkeep, or a stray sample.
constexpr double kLeastShare = 0.02;
// On a line that calls ops, the interpreter's way to them looks like the line's own work.
constexpr double kLeastShareBesideOps = 0.1;
constexpr int64_t kShortestAtAnEdge = 1'000'000'000;

// The time of an interval, by cause and line.
struct Contents {
  std::map<std::pair<Cause, model::FrameId>, int64_t> times;
  std::vector<job::SampledGap> gaps;
  std::vector<Interval> gil_waits;
  int64_t unrecorded = 0;
  int64_t sampled_waits = 0;
};

Contents Read(const job::RankProfile& profile, Interval interval, job::Sweep::Scope scope) {
  Contents contents;
  job::Sweep(profile, profile.tid, scope).Over(interval, [&](const job::Segment& segment) {
    const int64_t time = segment.end - segment.start;
    if (segment.cause == Cause::kUnrecorded) {
      contents.unrecorded += time;
    } else if (segment.sample == nullptr ||
               !profile.reader->stacks()[segment.sample->stack].Imports()) {
      contents.times[{segment.cause, segment.line}] += time;
    }
    if (segment.sample != nullptr && !segment.sample->is_running()) contents.sampled_waits += time;
    if (segment.cause == Cause::kGil) contents.gil_waits.push_back({segment.start, segment.end});
    job::AddGap(profile, segment, contents.gaps);
  });
  return contents;
}

// A wait is put down to the line that it waited for.
std::vector<Loss> LossesOf(const job::RankProfile& profile, Interval interval,
                           const Contents& contents, job::CauseSet causes) {
  job::TimeByCause totals;
  for (const auto& [key, time] : contents.times) totals[key.first] += time;
  std::map<Cause, job::Place> awaited;
  if (Ratio(totals[Cause::kInput], interval.length()) >= kLeastShare)
    awaited[Cause::kInput] = explain::FindLoaderWork({&profile, "", {interval}, true}).place;
  if (const auto holder = explain::FindGilHolder(profile, contents.gil_waits))
    awaited[Cause::kGil] = holder->place;
  std::vector<Loss> losses;
  for (const auto& [key, time] : contents.times) {
    const auto [cause, line] = key;
    if (!IsIn(cause, causes)) continue;
    losses.push_back(
        {cause, awaited[cause].empty() ? profile.reader->PlaceOf(line) : awaited[cause], time});
  }
  return losses;
}

// A few samples tell well where a thread waited, and badly for how long. The kernel has counted
// that, so this returns the factor by which the samples are off. It is 1 if spans hold much of the
// waiting, as the count does not tell the two apart.
double CorrectionOfWaits(const job::RankProfile& profile, Interval interval,
                         const Contents& contents) {
  int64_t ran = 0;
  int64_t waited = 0;
  const auto samples = explain::OwnSamples(profile);
  for (const analysis::Sample& sample : *samples) {
    const double part = Ratio(analysis::Overlap(std::span(&interval, 1), sample), sample.length());
    ran += Scaled(sample.run_time, part);
    waited += Scaled(sample.length() - sample.run_time - sample.core_wait, part);
  }
  int64_t in_spans = 0;
  for (const auto& [key, time] : contents.times)
    in_spans +=
        IsIn(key.first, job::kInCollectives | job::AnyOf(Cause::kInput, Cause::kSync)) ? time : 0;
  if (ran == 0 || in_spans >= waited / 10) return 1;
  return std::clamp(Ratio(waited, contents.sampled_waits), 0.5, 2.0);
}

// Equal samples are kept as one run, which seems to cover the time between the spans that they fell
// into. That time is the model's, and the spans' own is known exactly.
bool SpillsOver(const job::RankProfile& profile, Interval interval, const explain::BusyLine& line,
                std::span<const Loss> exact) {
  const bool is_in_loader = profile.reader->stacks()[line.stack].Has(model::CodeRole::kLoaderWait);
  return std::ranges::any_of(exact, [&](const Loss& loss) {
    if (is_in_loader) return loss.cause == Cause::kInput && loss.time > line.time;
    // A line that collects may also work. A run goes on by a chance of `share`, and the rest of its
    // time is then outside the spans, so this allows twice what chance gives.
    const double share = Ratio(loss.time, interval.length());
    return loss.cause == Cause::kGarbageCollection && loss.place == line.place &&
           line.time < Scaled(loss.time, 2 * share * (1 - share));
  });
}

int64_t Total(std::span<const Loss> losses) {
  int64_t total = 0;
  for (const Loss& loss : losses) total += loss.time;
  return total;
}

// False if the GPU was recorded for too little of the interval to stand for it.
bool AddGpuTime(const job::RankProfile& profile, Interval interval, Digest& digest) {
  if (!profile.gpu) return false;
  const Contents contents = Read(profile, interval, job::Sweep::Scope::kProcess);
  const int64_t recorded = interval.length() - contents.unrecorded;
  if (recorded <= interval.length() / 10) return false;
  std::vector<Loss> losses =
      LossesOf(profile, interval, contents, ~(job::kGpuWork | job::AnyOf(Cause::kQueued)));
  for (Loss& loss : losses) loss.time = Scaled(loss.time, Ratio(interval.length(), recorded));
  digest.work += interval.length() - Total(losses);
  std::ranges::move(losses, std::back_inserter(digest.losses));
  return true;
}

}  // namespace

StepLosses::StepLosses(job::RankProfile& profile, const Subject& subject)
    : profile_(profile), subject_(subject), loop_(subject.window) {
  if (!profile.has_steps) profile.steps.clear();
  std::vector<job::Step> steps;
  int64_t covered = subject.window.start;
  const auto cover_until = [&](int64_t time) {
    if (covered >= time) return;
    job::Step& filler = steps.emplace_back();
    static_cast<Interval&>(filler) = {covered, time};
    filler.is_detailed = false;
  };
  for (const job::Step& step : profile.steps) {
    cover_until(step.start);
    steps.push_back(step);
    covered = std::max(covered, step.end);
    step_ends_.push_back(step.end);
    if (step.number == 0) loop_.start = step.end;
  }
  if (profile.has_steps && profile.reader->trace().processes()[profile.process].is_gone)
    loop_.end = covered;
  cover_until(subject.window.end);
  profile.steps = std::move(steps);
}

void StepLosses::AddTo(Digest& digest) const {
  digest.steps = std::ranges::upper_bound(step_ends_, digest.end) -
                 std::ranges::upper_bound(step_ends_, digest.start);
  const int64_t stall =
      std::clamp(subject_.stalled_since.value_or(digest.end), digest.start, digest.end);
  const int64_t begin = std::clamp(loop_.start, digest.start, stall);
  const int64_t end = std::clamp(loop_.end, begin, stall);
  if (begin < end) AddLoop({begin, end}, digest);
  if (digest.start < begin) AddEdge({digest.start, begin}, digest);
  if (end < stall) AddEdge({end, stall}, digest);
  if (stall < digest.end) AddStall({stall, digest.end}, digest);
}

void StepLosses::AddLoop(Interval interval, Digest& digest) const {
  if (AddGpuTime(profile_, interval, digest)) return;
  const Contents contents = Read(profile_, interval, job::Sweep::Scope::kHost);
  std::vector<Loss> losses = LossesOf(profile_, interval, contents, kAlwaysLost);
  std::vector<Loss> computing;
  int64_t work = interval.length();
  const job::OpLines& ops = profile_.reader->marks(profile_.process).op_lines;
  const double correction = CorrectionOfWaits(profile_, interval, contents);
  for (const explain::BusyLine& line : explain::FindBusyLines(profile_, contents.gaps)) {
    const int64_t ran = line.by_wait[static_cast<size_t>(model::Wait::kNone)];
    const int64_t time = ran + Scaled(line.time - ran, correction);
    const bool runs = line.wait() == model::Wait::kNone && !line.saves;
    const bool may_call_ops = !ops.is_known || ops.all.Contains(line.call_site);
    const double least = runs && may_call_ops ? kLeastShareBesideOps : kLeastShare;
    if (line.IsIdle(profile_)) {
      work -= time;
    } else if (Ratio(time, interval.length()) >= least && !line.LooksLikeOps(profile_) &&
               !SpillsOver(profile_, interval, line, losses)) {
      (runs ? computing : losses).push_back({Cause::kPython, line.place, time});
    }
  }
  work -= Total(losses);
  // Python is the work of a job that does nothing else.
  if (profile_.ops != 0 || Ratio(Total(computing), work) < 1 - kLeastShareBesideOps) {
    work -= Total(computing);
    std::ranges::move(computing, std::back_inserter(losses));
  }
  // The estimates may add up to more than there was.
  const double excess = std::max(1.0, Ratio(Total(losses), interval.length()));
  for (Loss& loss : losses) loss.time = Scaled(loss.time, 1 / excess);
  digest.work += std::max<int64_t>(work, 0);
  std::ranges::move(losses, std::back_inserter(digest.losses));
}

// Every job has to import, build its model and exit, so only what stands out there is lost, and
// the lines that the loop loses time on.
void StepLosses::AddEdge(Interval interval, Digest& digest) const {
  const Contents contents = Read(profile_, interval, job::Sweep::Scope::kHost);
  std::ranges::move(
      LossesOf(profile_, interval, contents, job::AnyOf(Cause::kCompile, Cause::kInput)),
      std::back_inserter(digest.losses));
  for (const explain::BusyLine& line : explain::FindBusyLines(profile_, contents.gaps)) {
    const bool is_known = std::ranges::any_of(digest.losses, [&](const Loss& loss) {
      return loss.cause == Cause::kPython && loss.place == line.place;
    });
    if ((is_known || line.time >= kShortestAtAnEdge) && !line.IsIdle(profile_))
      digest.losses.push_back({Cause::kPython, line.place, line.time});
  }
}

// Even a stall inside an op is lost, and a collective that never ends leaves no event to match.
void StepLosses::AddStall(Interval interval, Digest& digest) const {
  const std::vector<Loss> losses = LossesOf(
      profile_, interval, Read(profile_, interval, job::Sweep::Scope::kHost), ~job::CauseSet{0});
  Loss loss = losses.empty() ? Loss() : *std::ranges::max_element(losses, {}, &Loss::time);
  if (subject_.is_in_collective) loss.cause = Cause::kPeerWait;
  loss.time = interval.length();
  digest.losses.push_back(std::move(loss));
}

}  // namespace tracerd::digest
