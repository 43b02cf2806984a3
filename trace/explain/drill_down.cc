#include "trace/explain/drill_down.h"

#include <set>

#include "base/statistics.h"
#include "trace/analysis/intervals.h"
#include "trace/analysis/kernel_statistics.h"
#include "trace/analysis/memory.h"
#include "trace/explain/busy_lines.h"
#include "trace/explain/wording.h"
#include "trace/job/ledger.h"
#include "trace/job/python_lines.h"
#include "trace/job/reader.h"
#include "trace/job/sweep.h"

namespace tracerd::explain {
namespace {

struct Contents {
  job::TimeByCause causes;
  std::vector<job::Account> accounts;
  std::array<std::vector<job::Interval>, job::kCauses> intervals;
  std::vector<job::SampledGap> gaps;
  job::TimeByPhase ops_by_phase;
  int64_t collected_elsewhere = 0;

  std::vector<job::Interval>& IntervalsOf(job::Cause cause) {
    return intervals[static_cast<size_t>(cause)];
  }
};

const std::string& ThreadOf(const Stretches& stretches) {
  return stretches.tid.empty() ? stretches.profile->tid : stretches.tid;
}

job::Sweep::Scope ScopeOf(const Stretches& stretches) {
  if (stretches.is_host_alone) return job::Sweep::Scope::kHost;
  return stretches.tid.empty() ? job::Sweep::Scope::kProcess : job::Sweep::Scope::kThread;
}

// Times are of the mean stretch.
Contents Read(const Stretches& stretches) {
  // Gaps between ops are countless, and samples too coarse to tell them from the ops.
  constexpr int64_t kShortestGap = 200'000;
  constexpr size_t kMaxIntervals = 1 << 16;
  const job::RankProfile& profile = *stretches.profile;
  const std::string& tid = ThreadOf(stretches);
  job::Sweep sweep(profile, tid, ScopeOf(stretches));
  Contents contents;
  job::Ledger ledger;
  int64_t began = 0;  // when anything else last ended
  const auto add = [&](const job::Segment& segment) {
    ledger.Add(segment, 0);
    job::AddGap(profile, segment, contents.gaps);
    std::vector<job::Interval>& intervals = contents.IntervalsOf(segment.cause);
    // Waits for a core cut a wait for a batch into pieces.
    if (segment.cause != job::Cause::kCoreWait && segment.cause != job::Cause::kInput)
      began = segment.end;
    if (!intervals.empty() && segment.cause == job::Cause::kInput && intervals.back().end > began) {
      intervals.back().end = segment.end;
    } else if (segment.end - segment.start >= kShortestGap && intervals.size() < kMaxIntervals) {
      intervals.push_back({segment.start, segment.end});
    }
    if (segment.cause == job::Cause::kGarbageCollection &&
        profile.reader->trace().tracks()[segment.track].tid != tid) {
      contents.collected_elsewhere += segment.end - segment.start;
    }
  };
  for (const job::Interval& interval : stretches.intervals) {
    began = interval.start;
    sweep.Over(interval, add);
  }
  contents.accounts = ledger.Accounts(*profile.reader);
  for (job::Account& account : contents.accounts) {
    contents.causes[account.cause] += account.time /= std::ssize(stretches.intervals);
    if (IsIn(account.cause, job::AnyOf(job::Cause::kOp, job::Cause::kKernel)))
      contents.ops_by_phase[account.phase] += account.time;
  }
  return contents;
}

job::Account MostGrown(const Contents& slow, const Contents& usual, job::Cause cause) {
  std::map<std::tuple<std::string, std::string, uint32_t>, job::Account> grown;
  for (const Contents* contents : {&slow, &usual}) {
    for (const job::Account& account : contents->accounts) {
      if (account.cause != cause) continue;
      job::Account& sum = grown[{account.name, account.place.file, account.place.line}];
      const int64_t time = sum.time + (contents == &slow ? account.time : -account.time);
      (sum = account).time = time;
    }
  }
  job::Account most;
  for (const auto& [key, account] : grown) {
    if (account.time > most.time) most = account;
  }
  return most;
}

std::vector<job::LineTime> LinesOutsideOps(const Stretches& stretches, Contents& contents) {
  std::vector<job::LineTime> lines = job::FindRunningLines(
      *stretches.profile->reader, {stretches.profile->process, ThreadOf(stretches),
                                   contents.IntervalsOf(job::Cause::kPython), false});
  for (job::LineTime& line : lines) line.time /= std::ssize(stretches.intervals);
  return lines;
}

job::LineTime MostGrown(const std::vector<job::LineTime>& slow,
                        const std::vector<job::LineTime>& usual) {
  job::LineTime most;
  for (job::LineTime line : slow) {
    for (const job::LineTime& same : usual) line.time -= same.place == line.place ? same.time : 0;
    if (line.time > most.time) most = line;
  }
  return most;
}

// As most of a flight recorder's steps do.
bool LacksOps(const Stretches& stretches) {
  return stretches.profile->ops == 0 ||
         std::ranges::any_of(stretches.intervals, [&](const job::Interval& each) {
           const job::Step* step = stretches.profile->StepAt(each.start);
           return step != nullptr && !step->is_detailed;
         });
}

// Without ops to bound them, a sample or two may have fallen anywhere. `time` is of the mean
// stretch.
bool MayBeChance(const Stretches& stretches, int64_t time) {
  return LacksOps(stretches) &&
         time * std::ssize(stretches.intervals) / kFewestSamples < PeriodOf(*stretches.profile);
}

// Fills in the line that samples show to have grown most. False if there is none.
bool NameGrownLine(const Stretches& slow, const Contents& in_slow, const Stretches& usual,
                   const Contents& in_usual, Extra& extra) {
  const std::vector<BusyLine> before = FindBusyLines(*usual.profile, in_usual.gaps);
  const std::vector<BusyLine> lines = FindBusyLines(*slow.profile, in_slow.gaps);
  const BusyLine* most = nullptr;
  int64_t most_time = 0;
  for (const BusyLine& line : lines) {
    int64_t time = line.time / std::ssize(slow.intervals);
    for (const BusyLine& same : before)
      time -= same.place == line.place ? same.time / std::ssize(usual.intervals) : 0;
    if (time > most_time) most = &line;
    most_time = std::max(most_time, time);
  }
  if (most == nullptr || most_time < extra.time / 3) return false;
  if (slow.intervals.size() > 1 && MayBeChance(slow, most_time)) return false;
  extra.place = most->place;
  extra.time_there = most_time;
  extra.text = fmt::format("in {}, {}", job::FunctionAndPlace(most->place), most->Activity());
  extra.evidence = most->Evidence(*slow.profile);
  extra.advice = most->Advice();
  return true;
}

bool IsMoreOfTheSame(const Contents& slow, const Contents& usual, job::Cause cause) {
  // Without ops, samples in the usual lines are all that shows it.
  constexpr double kLargestInput = 10;
  if (cause == job::Cause::kPython)
    return Ratio(slow.causes.Sum(), usual.causes.Sum()) < kLargestInput;
  return std::ranges::all_of(
      std::array{job::Phase::kForward, job::Phase::kBackward}, [&](job::Phase phase) {
        return usual.ops_by_phase[phase] > 0 &&
               Ratio(slow.ops_by_phase[phase], usual.ops_by_phase[phase]) >= 1.3;
      });
}

std::string Describe(const job::Account& account, int64_t extra) {
  const std::string_view cause = NameOf(account.cause).text;
  switch (account.cause) {
    case job::Cause::kGarbageCollection:
      return fmt::format("in {}{}", cause, Clause("started at", account.place));
    case job::Cause::kPython:
      return fmt::format("in {}{}", cause,
                         Clause(account.is_sampled ? "at" : "before", account.place));
    case job::Cause::kInput:
    case job::Cause::kCompile:
      return fmt::format("in {}{}", cause, Clause("at", account.place));
    default:
      break;
  }
  const bool stands_alone =
      (account.cause == job::Cause::kOp || account.cause == job::Cause::kKernel) &&
      account.time * 2 > extra;
  const std::string from =
      account.place.empty() ? "" : ", from " + job::FunctionAndPlace(account.place);
  if (account.name.empty()) return fmt::format("in {}{}", cause, from);
  return stands_alone ? fmt::format("in {}{}", account.name, from)
                      : fmt::format("in {}, most of all {}{}", cause, account.name, from);
}

// Where a flight recorder has only statistics of the kernels, the host alone would get the blame.
std::optional<Extra> FindExtraInStatistics(const Stretches& slow, const Stretches& usual) {
  const job::RankProfile& profile = *slow.profile;
  if (!profile.gpu || slow.intervals.size() != 1 || usual.intervals.size() != 1)
    return std::nullopt;
  const std::vector<job::Interval> coverage = profile.reader->DeviceCoverage(profile.process);
  const job::Interval ours = slow.intervals.front();
  const job::Interval theirs = usual.intervals.front();
  if (analysis::Covers(coverage, ours) && analysis::Covers(coverage, theirs)) return std::nullopt;
  const int64_t place = ours.start < theirs.start ? 0 : 1;
  const std::array both = place == 0 ? std::array{ours, theirs} : std::array{theirs, ours};
  std::map<model::StringId, int64_t> grown;
  for (const auto& [key, runs] :
       analysis::FindKernelStatistics(usual.profile->reader->trace(), profile.process, both)) {
    const int64_t time = std::clamp<int64_t>(runs.total, 0, model::kMaxTime / 2);
    if (key.first >= 0) grown[key.second] += key.first == place ? time : -time;
  }
  const auto most = std::ranges::max_element(grown, {}, [](auto each) { return each.second; });
  const int64_t excess = ours.length() - theirs.length();
  if (most == grown.end() || most->second < excess / 2) return std::nullopt;
  Extra extra;
  const model::Event kernel{.name = most->first, .kind = model::EventKind::kKernel};
  const bool communicates =
      profile.reader->trace().MeaningOf(kernel).role == model::Role::kCollective;
  extra.cause = communicates ? job::Cause::kTransfer : job::Cause::kKernel;
  extra.time = most->second;
  extra.text = "in the kernel " + profile.reader->trace().strings()[most->first];
  return extra;
}

}  // namespace

size_t MostStepsToRead(const job::RankProfile& profile) {
  return profile.reader->trace().info().trigger.empty() ? 32 : 512;
}

Extra FindExtra(const Stretches& slow, const Stretches& usual, job::CauseSet ignored) {
  if (slow.profile == usual.profile) {
    if (std::optional<Extra> extra = FindExtraInStatistics(slow, usual)) return *std::move(extra);
  }
  Contents in_slow = Read(slow);
  Contents in_usual = Read(usual);
  Extra extra;
  for (size_t i = 0; i < job::kCauses; ++i) {
    const auto cause = static_cast<job::Cause>(i);
    const int64_t time = in_slow.causes[cause] - in_usual.causes[cause];
    if (IsIn(cause, ignored) || time <= extra.time) continue;
    extra.cause = cause;
    extra.time = time;
  }
  for (size_t i = 0; i < extra.growth.size(); ++i)
    extra.growth[i] = Ratio(in_slow.ops_by_phase.times[i], in_usual.ops_by_phase.times[i]);
  job::Account account = MostGrown(in_slow, in_usual, extra.cause);
  account.cause = extra.cause;
  extra.place = account.place;
  extra.text = Describe(account, extra.time);
  extra.time_there = account.time;
  extra.is_elsewhere = in_slow.collected_elsewhere * 2 > extra.time;
  const bool is_sampled = slow.profile->has_samples;
  if (extra.cause == job::Cause::kPython && is_sampled &&
      NameGrownLine(slow, in_slow, usual, in_usual, extra))
    return extra;
  extra.may_be_chance =
      extra.cause == job::Cause::kPython && is_sampled && MayBeChance(slow, extra.time);
  const bool may_be_ops = extra.cause == job::Cause::kOp || extra.cause == job::Cause::kKernel ||
                          (extra.cause == job::Cause::kPython && is_sampled && LacksOps(slow));
  if (may_be_ops && slow.tid.empty() && slow.profile == usual.profile) {
    // No one op or line has it, but the slow steps may take a branch of their own.
    const bool is_spread = extra.time_there < extra.time / 2 || extra.cause == job::Cause::kPython;
    const job::Place branch = FindBranch(slow, extra.time * std::ssize(slow.intervals));
    extra.is_more_work = branch.empty() && IsMoreOfTheSame(in_slow, in_usual, extra.cause);
    if (is_spread && !branch.empty()) {
      extra.text = "in the ops called from " + job::FunctionAndPlace(extra.place = branch);
      extra.time_there = extra.time;
      extra.is_branch = true;
      return extra;
    }
    if (extra.is_more_work) {
      extra.time_there = 0;
      return extra;
    }
  }
  if (extra.cause == job::Cause::kPython) {
    const job::LineTime line =
        MostGrown(LinesOutsideOps(slow, in_slow), LinesOutsideOps(usual, in_usual));
    extra.lacks_line = line.place.empty();
    if (!extra.lacks_line) extra.text = "in " + job::FunctionAndPlace(extra.place = line.place);
    extra.time_there = std::max(extra.time_there, line.time);
  } else if (extra.cause == job::Cause::kInput) {
    const LoaderWork work =
        WatchLoader(*slow.profile, slow.intervals, in_slow.IntervalsOf(job::Cause::kInput));
    extra.lacks_line = work.place.empty();
    if (!extra.lacks_line) {
      extra.text =
          "in waiting for the DataLoader in " + job::FunctionAndPlace(extra.place = work.place);
    }
  }
  return extra;
}

std::optional<std::pair<job::Place, double>> FindFunction(const job::RankProfile& profile,
                                                          job::Cause cause) {
  constexpr size_t kMostSteps = 32;
  constexpr size_t kMostCallsInAStep = 2;
  std::vector<job::Interval> steps;
  for (const job::Step& step : profile.steps) {
    if (!step.is_left_out && step.is_detailed) steps.push_back(step);
  }
  steps = Thinned(steps, kMostSteps);
  if (steps.empty()) return std::nullopt;
  Contents contents = Read({&profile, "", steps});
  job::LineQuery query{profile.process, profile.tid, contents.IntervalsOf(cause), false};
  // A wait's cost comes after it, and its caller is seen only during it.
  if (cause == job::Cause::kSync) {
    query.intervals.clear();
    job::Sweep sweep(profile, profile.tid, job::Sweep::Scope::kHost);
    for (const job::Interval& step : steps) {
      sweep.Over(step, [&](const job::Segment& segment) {
        if (segment.cause == cause && segment.line == 0)
          query.intervals.push_back({segment.start, segment.end});
      });
    }
  }
  const std::optional<job::LineTime> call = job::FindCoveringCall(
      *profile.reader, query, profile.has_steps ? kMostCallsInAStep * steps.size() : SIZE_MAX);
  if (!call) return std::nullopt;
  return std::pair(call->place,
                   std::min(Ratio(call->time / std::ssize(steps), contents.causes[cause]), 1.0));
}

job::Place FindBranch(const Stretches& stretches, int64_t extra) {
  const job::RankProfile& profile = *stretches.profile;
  const job::Stacks& stacks = profile.reader->stacks();
  struct Times {
    size_t depth = 0;
    int64_t inside = 0;
    int64_t outside = 0;
  };
  std::map<model::FrameId, Times> by_stack;
  std::map<model::FrameId, Times> lines;
  constexpr double kFewestExpected = 6;
  Times all;
  int64_t usual_samples = 0;
  // Other outliers may take the same branch.
  std::vector<job::Interval> usual;
  for (const job::Step* step : profile.SettledSteps(0)) {
    if (!step->is_outlier && analysis::Overlap(stretches.intervals, *step) == 0)
      usual.push_back(*step);
  }
  const auto samples = OwnSamples(profile);
  for (const analysis::Sample& sample : *samples) {
    const int64_t inside = sample.OwnTimeIn(stretches.intervals);
    // It was taken at its end, and may stand for time in the step before.
    const int64_t last = analysis::IntervalAt(usual, sample.end) != nullptr ? sample.period() : 0;
    // The samples of a run may have passed over usual steps that are shorter than their period.
    const int64_t covered = sample.count > 1 ? sample.OwnTimeIn(usual) : 0;
    const int64_t outside = last + std::max<int64_t>(covered - sample.period(), 0);
    usual_samples += outside / sample.period();
    all.inside += inside;
    all.outside += outside;
    by_stack[sample.stack].inside += inside;
    by_stack[sample.stack].outside += outside;
  }
  for (const auto& [stack, own] : by_stack) {
    size_t depth = 0;
    // Recursion and comprehensions put a line on a stack twice.
    std::set<model::FrameId> counted;
    for (const model::FrameId line : stacks.OwnLinesOf(stack)) {
      if (!counted.insert(line).second) continue;
      Times& times = lines.try_emplace(line, Times{depth++}).first->second;
      times.inside = std::min(times.inside, all.inside - own.inside) + own.inside;
      times.outside = std::min(times.outside, all.outside - own.outside) + own.outside;
    }
  }
  std::optional<std::pair<size_t, model::FrameId>> outermost;
  for (const auto& [line, times] : lines) {
    const bool is_its_own =
        Ratio(times.outside, all.outside) <= Ratio(times.inside, all.inside) / 10;
    // It would have been seen in the usual steps, were it theirs too.
    const bool is_telling =
        Ratio(times.inside, all.inside) * static_cast<double>(usual_samples) >= kFewestExpected;
    if (is_its_own && is_telling && times.inside >= extra / 2 &&
        (!outermost || times.depth < outermost->first))
      outermost = {times.depth, line};
  }
  return outermost ? profile.reader->PlaceOf(outermost->second) : job::Place{};
}

std::string HowToLearnTheLine(const job::RankProfile& profile) {
  if (profile.has_samples)
    return "no sample saw the line; record for longer, or with a higher --sample-rate";
  return profile.reader->trace().info().imported
             ? "record with `tracectl run`, whose samples name the line"
             : "record again with `samples`, as `tracectl run` does by default, and explain will "
               "name the line";
}

LoaderWork FindLoaderWork(const Stretches& steps) {
  return WatchLoader(*steps.profile, steps.intervals, Read(steps).IntervalsOf(job::Cause::kInput));
}

std::vector<LiveMemory> FindLiveMemory(const job::RankProfile& profile,
                                       const std::vector<int64_t>& times) {
  job::Reader& reader = *profile.reader;
  analysis::Grouping grouping(reader.trace(), reader.correlator(), analysis::GroupBy::kLine);
  const auto is_thread = [](const model::Track& track) {
    return track.kind == model::TrackKind::kThread;
  };
  analysis::MemoryCensus census{times, {}};
  std::vector<analysis::MemoryUse> uses;
  std::vector<analysis::RowMemory> rows;
  analysis::FollowMemory(reader.trace(), profile.process,
                         reader.BlocksOf(profile.process, is_thread), grouping, uses, rows,
                         &census);
  std::vector<LiveMemory> found;
  for (auto& [key, counts] : census.alive) {
    LiveMemory& live = found.emplace_back();
    live.device = key.first;
    live.place = reader.PlaceOf(grouping.labels()[key.second].line);
    for (const analysis::MemoryCensus::Count& count : counts) live.bytes.push_back(count.bytes);
    live.blocks = counts.back().blocks;
  }
  return found;
}

std::string NameOf(const job::RankProfile& profile, const job::Collective& collective) {
  return NameCollective(collective.kind, profile.reader->trace().strings()[collective.name]);
}

job::Place PlaceOf(const job::RankProfile& profile, const job::Collective& collective) {
  return profile.reader->PlaceOf(collective.line);
}

}  // namespace tracerd::explain
