#include "trace/explain/drill_down.h"

#include "trace/analysis/intervals.h"
#include "trace/analysis/kernel_statistics.h"
#include "trace/analysis/memory.h"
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
  int64_t collected_elsewhere = 0;

  std::vector<job::Interval>& IntervalsOf(job::Cause cause) {
    return intervals[static_cast<size_t>(cause)];
  }
};

const std::string& ThreadOf(const Stretches& stretches) {
  return stretches.tid.empty() ? stretches.profile->tid : stretches.tid;
}

// Times are of the mean stretch.
Contents Read(const Stretches& stretches) {
  // Gaps between ops are countless, and samples too coarse to tell them from the ops.
  constexpr int64_t kShortestGap = 200'000;
  constexpr size_t kMaxIntervals = 1 << 16;
  const job::RankProfile& profile = *stretches.profile;
  const std::string& tid = ThreadOf(stretches);
  job::Sweep sweep(
      profile, tid,
      stretches.tid.empty() ? job::Sweep::Scope::kProcess : job::Sweep::Scope::kThread);
  Contents contents;
  job::Ledger ledger;
  const auto add = [&](const job::Segment& segment) {
    ledger.Add(segment, 0);
    std::vector<job::Interval>& intervals = contents.IntervalsOf(segment.cause);
    if (segment.end - segment.start >= kShortestGap && intervals.size() < kMaxIntervals) {
      intervals.push_back({segment.start, segment.end});
    }
    if (segment.cause == job::Cause::kGarbageCollection &&
        profile.reader->trace().tracks()[segment.track].tid != tid) {
      contents.collected_elsewhere += segment.end - segment.start;
    }
  };
  for (const job::Interval& interval : stretches.intervals) sweep.Over(interval, add);
  contents.accounts = ledger.Accounts(*profile.reader);
  for (job::Account& account : contents.accounts) {
    contents.causes[account.cause] += account.time /= std::ssize(stretches.intervals);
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

// In the order in which they were started, which is how a DataLoader numbers them.
std::vector<uint32_t> WorkersOf(const job::RankProfile& profile, int64_t alive_at) {
  const std::vector<model::Process>& processes = profile.reader->trace().processes();
  std::vector<uint32_t> workers;
  for (uint32_t i = 0; i < processes.size(); ++i) {
    const model::Process& process = processes[i];
    const bool is_helper = model::IsHelperCommand(process.command);
    const bool has_ended = process.end != 0 && process.end < alive_at;
    if (process.parent_pid == profile.pid && i != profile.process && !is_helper && !has_ended) {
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
    const std::vector<uint32_t> workers = WorkersOf(profile_, wait.start);
    waited_ += wait.length();
    if (work_.workers == 0) work_.workers = workers.size();
    int64_t seen = workers.empty() ? AddLines(profile_.process, wait) : 0;
    for (size_t i = 0; i < workers.size(); ++i) {
      const int64_t time = AddLines(workers[i], wait);
      Blame(i, workers[i], time);
      seen += time;
    }
    std::pair<int64_t, size_t> last{-model::kMaxTime, 0};
    for (size_t i = 0; i < workers.size() && seen == 0; ++i) {
      last = std::max(last, {LastOpEnd(reader_, workers[i], wait), i});
    }
    if (last.first != -model::kMaxTime) Blame(last.second, workers[last.second], wait.length());
  }

  LoaderWork Finish() {
    for (const auto& [key, line] : lines_) {
      work_.time_seen += line.time;
      // A stray sample or two is not why the loop waited.
      if (line.time <= work_.time_there || line.time < waited_ / 5) continue;
      work_.time_there = line.time;
      work_.place = line.place;
    }
    for (const auto& [number, worker] : blame_) {
      if (worker.time * 4 <= all_blame_ * 3) continue;
      work_.worker = number;
      work_.worker_pid = reader_.trace().processes()[worker.process].pid;
    }
    return work_;
  }

 private:
  struct Worker {
    uint32_t process = 0;
    int64_t time = 0;
  };

  int64_t AddLines(uint32_t process, job::Interval wait) {
    int64_t total = 0;
    for (const job::LineTime& line : job::FindRunningLines(reader_, {process, "", {wait}, true})) {
      job::LineTime& sum = lines_[{line.place.file, line.place.line}];
      sum = {line.place, sum.time + line.time};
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
  int64_t all_blame_ = 0;
  int64_t waited_ = 0;
};

LoaderWork WatchLoader(const job::RankProfile& profile, std::vector<job::Interval> waits) {
  constexpr size_t kMaxWaits = 32;
  std::sort(waits.begin(), waits.end(),
            [](const job::Interval& a, const job::Interval& b) { return a.length() > b.length(); });
  waits.resize(std::min(waits.size(), kMaxWaits));
  LoaderWatcher watcher(profile);
  for (const job::Interval& wait : waits) watcher.AddWait(wait);
  return watcher.Finish();
}

std::string Describe(const job::Account& account, int64_t extra) {
  const std::string_view cause = NameOf(account.cause).text;
  switch (account.cause) {
    case job::Cause::kGarbageCollection:
      return fmt::format("in {}{}", cause, Clause("started at", account.place));
    case job::Cause::kPython:
      return fmt::format("in {}{}", cause, Clause("before", account.place));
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
  job::Account account = MostGrown(in_slow, in_usual, extra.cause);
  account.cause = extra.cause;
  extra.place = account.place;
  extra.text = Describe(account, extra.time);
  extra.is_elsewhere = in_slow.collected_elsewhere * 2 > extra.time;
  if (extra.cause == job::Cause::kPython) {
    const job::LineTime line =
        MostGrown(LinesOutsideOps(slow, in_slow), LinesOutsideOps(usual, in_usual));
    extra.lacks_line = line.place.empty();
    if (!extra.lacks_line) extra.text = "in " + job::FunctionAndPlace(extra.place = line.place);
  } else if (extra.cause == job::Cause::kInput) {
    const LoaderWork work = WatchLoader(*slow.profile, in_slow.IntervalsOf(job::Cause::kInput));
    extra.lacks_line = work.place.empty();
    if (!extra.lacks_line) {
      extra.text =
          "in waiting for the DataLoader in " + job::FunctionAndPlace(extra.place = work.place);
    }
  }
  return extra;
}

LoaderWork FindLoaderWork(const Stretches& steps) {
  return WatchLoader(*steps.profile, Read(steps).IntervalsOf(job::Cause::kInput));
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
