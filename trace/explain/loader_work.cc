#include "trace/explain/loader_work.h"

#include "base/statistics.h"
#include "trace/analysis/intervals.h"
#include "trace/job/python_lines.h"
#include "trace/job/reader.h"
#include "trace/model/code_roles.h"

namespace tracerd::explain {
namespace {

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
  void AddOwnFetches(const std::vector<job::Interval>& steps,
                     std::span<const job::Interval> waits) {
    for (const job::Interval& wait : waits) waited_ += wait.length();
    AddLines(profile_.process, steps);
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
    work_.queued_share = FindQueuedShare();
    return work_;
  }

 private:
  struct Worker {
    uint32_t process = 0;
    int64_t time = 0;
  };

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

}  // namespace

LoaderWork WatchLoader(const job::RankProfile& profile, const std::vector<job::Interval>& steps,
                       std::vector<job::Interval> waits) {
  constexpr size_t kMaxWaits = 32;
  std::sort(waits.begin(), waits.end(),
            [](const job::Interval& a, const job::Interval& b) { return a.length() > b.length(); });
  const std::span longest(waits.data(), std::min(waits.size(), kMaxWaits));
  const auto has_workers = [&](job::Interval wait) { return !WorkersOf(profile, wait).empty(); };
  LoaderWatcher watcher(profile);
  if (std::ranges::any_of(longest, has_workers)) {
    for (const job::Interval& wait : longest) watcher.AddWait(wait);
  } else if (!waits.empty()) {
    watcher.AddOwnFetches(steps, waits);
  }
  LoaderWork work = watcher.Finish();
  for (const job::Interval& step : steps) {
    const auto began = [&](uint32_t worker) {
      return BeginningOf(profile.reader->trace().processes()[worker]) > step.start;
    };
    work.restarts += std::ranges::any_of(WorkersOf(profile, step), began) ? 1 : 0;
  }
  return work;
}

}  // namespace tracerd::explain
