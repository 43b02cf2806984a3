#include "trace/explain/drill_down.h"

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
#include "trace/model/code_roles.h"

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
  // Without ops to bound it, a sample or two in many steps may be chance.
  constexpr int64_t kFewestPeriods = 3;
  if (slow.intervals.size() > 1 && LacksOps(slow) &&
      most_time * std::ssize(slow.intervals) / kFewestPeriods < PeriodOf(*slow.profile))
    return false;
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

int64_t BeginningOf(const model::Process& process) {
  int64_t first = model::kMaxTime;
  for (const auto& [source, intervals] : process.coverage) {
    if (!intervals.empty()) first = std::min(first, intervals.front().start);
  }
  return first != model::kMaxTime ? first : -model::kMaxTime;
}

// In the order in which they were started, which is how a DataLoader numbers them.
std::vector<uint32_t> WorkersOf(const job::RankProfile& profile, job::Interval during) {
  const std::vector<model::Process>& processes = profile.reader->trace().processes();
  std::vector<uint32_t> workers;
  for (uint32_t i = 0; i < processes.size(); ++i) {
    const model::Process& process = processes[i];
    const bool is_helper = model::IsHelperCommand(process.command);
    const bool has_ended = process.end != 0 && process.end < during.start;
    if (process.parent_pid == profile.pid && i != profile.process && !is_helper && !has_ended &&
        BeginningOf(process) <= during.end) {
      workers.push_back(i);
    }
  }
  std::sort(workers.begin(), workers.end(),
            [&](uint32_t a, uint32_t b) { return processes[a].pid < processes[b].pid; });
  return workers;
}

// When its last op in the interval ended. Collating a batch is the last thing that a worker does.
int64_t LastOpEnd(job::Reader& reader, uint32_t process, job::Interval interval) {
  int64_t last = -model::kMaxTime;
  for (const size_t block : reader.trace().BlocksOf(process)) {
    const model::BlockInfo& info = reader.trace().blocks()[block];
    if (info.to < interval.start || info.from > interval.end) continue;
    for (const model::Event& event : reader.trace().ReadEvents(block).events) {
      if (event.kind != model::EventKind::kOp || event.end < interval.start) continue;
      if (event.end <= interval.end) last = std::max(last, event.end);
    }
  }
  return last;
}

class LoaderWatcher {
 public:
  explicit LoaderWatcher(const job::RankProfile& profile)
      : profile_(profile), reader_(*profile.reader) {}

  void AddWait(job::Interval wait) {
    const std::vector<uint32_t> workers = WorkersOf(profile_, wait);
    waited_ += wait.length();
    if (work_.workers == 0) work_.workers = workers.size();
    for (const uint32_t worker : workers) waits_by_worker_[worker].push_back(wait);
    int64_t seen = workers.empty() ? AddLines(profile_.process, {wait}) : 0;
    for (size_t i = 0; i < workers.size(); ++i) {
      const int64_t time = AddLines(workers[i], {wait});
      Blame(i, workers[i], time);
      seen += time;
    }
    std::pair<int64_t, size_t> last{-model::kMaxTime, 0};
    for (size_t i = 0; i < workers.size() && seen == 0; ++i) {
      last = std::max(last, {LastOpEnd(reader_, workers[i], wait), i});
    }
    if (last.first != -model::kMaxTime) Blame(last.second, workers[last.second], wait.length());
  }

  // A process without workers fetches only while it waits, so each sample in a fetch counts whole.
  // Cut to waits that are shorter than the time between samples, they would seem to be strays.
  void AddOwnFetches(const Stretches& stretches, std::span<const job::Interval> waits) {
    for (const job::Interval& wait : waits) waited_ += wait.length();
    AddLines(profile_.process, stretches.intervals);
  }

  LoaderWork Finish() {
    for (const auto& [key, line] : lines_) {
      work_.time_seen += line.time;
      // A stray sample or two is not why the loop waited.
      if (line.time <= work_.time_there || line.time < waited_ / 5) continue;
      work_.time_there = line.time;
      work_.place = line.place;
      const auto most =
          std::ranges::max_element(line.below, {}, [](auto each) { return each.second; });
      work_.below = most != line.below.end() && most->second >= line.time / 4
                        ? reader_.PlaceOf(most->first)
                        : job::Place{};
    }
    for (const auto& [number, worker] : blame_) {
      if (worker.time * 4 <= all_blame_ * 3) continue;
      work_.worker = number;
      work_.worker_pid = reader_.trace().processes()[worker.process].pid;
    }
    return work_;
  }

  double FindQueuedShare() {
    int64_t queued = 0;
    int64_t busy = 0;
    for (auto& [worker, waits] : waits_by_worker_) {
      std::ranges::sort(waits, {}, &job::Interval::start);
      const auto threads = reader_.SamplesOf(worker);
      for (const auto& [tid, thread] : *threads) {
        for (const analysis::Sample& sample : thread.samples) {
          if (!sample.is_running() &&
              !reader_.stacks()[sample.stack].Has(model::CodeRole::kLoaderFetch))
            continue;
          const int64_t time = analysis::Overlap(waits, sample);
          busy += time;
          queued += time - sample.OwnTimeIn(waits);
        }
      }
    }
    return Ratio(queued, busy);
  }

 private:
  struct Worker {
    uint32_t process = 0;
    int64_t time = 0;
  };

  int64_t AddLines(uint32_t process, const std::vector<job::Interval>& during) {
    int64_t total = 0;
    for (const job::LineTime& line : job::FindRunningLines(reader_, {process, "", during, true})) {
      job::LineTime& sum = lines_[{line.place.file, line.place.line}];
      sum.place = line.place;
      sum.time += line.time;
      for (const auto& [inner, time] : line.below) sum.below[inner] += time;
      total += line.time;
    }
    return total;
  }

  void Blame(size_t number, uint32_t process, int64_t time) {
    blame_[number] = {process, blame_[number].time + time};
    all_blame_ += time;
  }

  const job::RankProfile& profile_;
  job::Reader& reader_;
  LoaderWork work_;
  std::map<std::pair<std::string, uint32_t>, job::LineTime> lines_;
  std::map<size_t, Worker> blame_;
  std::map<uint32_t, std::vector<job::Interval>> waits_by_worker_;
  int64_t all_blame_ = 0;
  int64_t waited_ = 0;
};

LoaderWatcher WatchLoader(const Stretches& stretches, std::vector<job::Interval> waits) {
  constexpr size_t kMaxWaits = 32;
  const job::RankProfile& profile = *stretches.profile;
  std::sort(waits.begin(), waits.end(),
            [](const job::Interval& a, const job::Interval& b) { return a.length() > b.length(); });
  const std::span longest(waits.data(), std::min(waits.size(), kMaxWaits));
  const auto has_workers = [&](job::Interval wait) { return !WorkersOf(profile, wait).empty(); };
  LoaderWatcher watcher(profile);
  if (std::ranges::any_of(longest, has_workers)) {
    for (const job::Interval& wait : longest) watcher.AddWait(wait);
  } else if (!waits.empty()) {
    watcher.AddOwnFetches(stretches, waits);
  }
  return watcher;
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
    const LoaderWork work = WatchLoader(slow, in_slow.IntervalsOf(job::Cause::kInput)).Finish();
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
    const bool is_usual = analysis::IntervalAt(usual, sample.end) != nullptr && sample.count == 1;
    const int64_t outside = is_usual           ? sample.length()
                            : sample.count > 1 ? sample.OwnTimeIn(usual)
                                               : 0;
    usual_samples += std::max<int64_t>(outside / sample.period(), is_usual ? 1 : 0);
    all.inside += inside;
    all.outside += outside;
    by_stack[sample.stack].inside += inside;
    by_stack[sample.stack].outside += outside;
  }
  for (const auto& [stack, own] : by_stack) {
    size_t depth = 0;
    for (const model::FrameId line : stacks.OwnLinesOf(stack)) {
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
  const job::RankProfile& profile = *steps.profile;
  LoaderWatcher watcher = WatchLoader(steps, Read(steps).IntervalsOf(job::Cause::kInput));
  LoaderWork work = watcher.Finish();
  work.queued_share = watcher.FindQueuedShare();
  for (const job::Interval& step : steps.intervals) {
    const auto began = [&](uint32_t worker) {
      return BeginningOf(profile.reader->trace().processes()[worker]) > step.start;
    };
    work.restarts += std::ranges::any_of(WorkersOf(profile, step), began) ? 1 : 0;
  }
  return work;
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
