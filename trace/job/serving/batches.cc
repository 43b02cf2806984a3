#include "trace/job/serving/batches.h"

#include <absl/container/flat_hash_set.h>

#include "base/statistics.h"
#include "trace/analysis/intervals.h"
#include "trace/job/reader.h"

namespace tracerd::job {
namespace {

// From the end of a batch to the waking of its members, if nothing holds the loop up.
constexpr int64_t kHandOver = 3'000'000;
// A thread's wait is known only from samples.
constexpr int64_t kSampledHandOver = 12'000'000;
constexpr int64_t kShortestBatch = 1'000'000;
constexpr int64_t kShortestExcess = 10'000'000;
constexpr int64_t kMuchLarger = 3;

int64_t SlackOf(const Gap& gap) { return gap.loop != nullptr ? kHandOver : kSampledHandOver; }

struct Waiter {
  uint32_t request;
  Gap* gap;
};

void Link(const Waiter& waiter, WorkLane& lane, Work& batch) {
  batch.members.insert(std::ranges::upper_bound(batch.members, waiter.request), waiter.request);
  waiter.gap->batches = &lane;
  waiter.gap->served = std::min(batch.end, waiter.gap->end);
}

// Whether the request was woken because that work had ended: by the task that had ordered it, or
// else at once.
bool WasWokenBy(const Gap& gap, const WorkLane& lane, const Work& work, const Workload& workload) {
  const analysis::ServingRecords& records = workload.process.records;
  const Interval after{work.end, gap.end};
  // A task that sets the future itself ends its turn afterwards.
  if (&lane != gap.loop && after.length() < (gap.loop != nullptr ? 0 : -kSampledHandOver))
    return false;
  const uint32_t task = records.turns[work.turn].task;
  const uint32_t maker = records.MakerOf(task);
  if (task == gap.waking_task ||
      (maker != kNoIndex && records.turns[maker].task == gap.waking_task))
    return true;
  if (gap.loop == nullptr) return after.length() <= SlackOf(gap);
  // A loop that has taken many turns since was not held up.
  constexpr int kMostTurns = 256;
  const std::span<const Work> works = gap.loop->works;
  const auto next = std::ranges::upper_bound(works, after.start, {}, &Interval::end);
  const std::span<const Work> near(next, std::min<ptrdiff_t>(works.end() - next, kMostTurns));
  return after.length() - (after.length() > 0 ? analysis::Overlap(near, after) : 0) <= SlackOf(gap);
}

// Shared work that began while the request waited, and whose end woke it.
bool LinkToTurn(const Waiter& waiter, Workload& workload) {
  constexpr int kMostTried = 16;
  const Gap& gap = *waiter.gap;
  const int64_t earliest = gap.start - (gap.loop != nullptr ? 0 : kSampledHandOver);
  const auto rank = [](const Work& each) { return std::pair(each.model_time != 0, each.end); };
  std::pair<WorkLane*, Work*> best;
  for (WorkLane& lane : workload.lanes) {
    if (lane.kind != WorkLane::Kind::kLoop && lane.kind != WorkLane::Kind::kPool) continue;
    auto work = std::ranges::upper_bound(lane.works, gap.end, {}, &Work::start);
    for (int i = 0; work != lane.works.begin() && i < kMostTried && (--work)->start >= earliest;
         ++i) {
      // The task that runs a batch may have been made by one of its requests.
      const bool is_shared =
          work->request == kNoIndex
              ? &lane != gap.loop || work->length() >= kShortestBatch
              : work->model_time != 0 && work->request == gap.waker && gap.waker != waiter.request;
      if (work->turn != kNoIndex && is_shared && WasWokenBy(gap, lane, *work, workload) &&
          (best.second == nullptr || rank(*work) > rank(*best.second))) {
        best = {&lane, &*work};
      }
    }
  }
  if (best.second != nullptr) Link(waiter, *best.first, *best.second);
  return best.second != nullptr;
}

// Of the threads that take no turns, the one that worked during most of those waits.
std::optional<std::string> FindBatchingThread(const Workload& workload,
                                              const std::vector<Waiter>& waiters) {
  std::vector<Interval> waits;
  waits.reserve(waiters.size());
  for (const Waiter& waiter : waiters) waits.push_back(*waiter.gap);
  std::ranges::sort(waits, {}, &Interval::start);
  std::vector<Interval> merged;
  for (const Interval& wait : waits) {
    if (merged.empty() || wait.start > merged.back().end) merged.push_back(wait);
    merged.back().end = std::max(merged.back().end, wait.end);
  }
  int64_t most = analysis::Overlap(merged, {-model::kMaxTime, model::kMaxTime}) / 3;
  std::optional<std::string> busiest;
  const Reader& reader = *workload.process.reader;
  const auto threads = workload.process.reader->SamplesOf(workload.process.index);
  absl::flat_hash_set<std::string_view> with_lanes;
  for (const WorkLane& lane : workload.lanes) with_lanes.insert(lane.tid);
  for (const auto& [tid, thread] : *threads) {
    if (with_lanes.contains(tid)) continue;
    int64_t busy = 0;
    int64_t elsewhere = 0;
    for (const analysis::Sample& sample : thread.samples) {
      const bool is_at_work =
          sample.is_running() || sample.wait == model::Wait::kGil ||
          (sample.wait != model::Wait::kLock && OwnLineInTurn(reader, sample.stack) != 0);
      const int64_t inside = is_at_work ? analysis::Overlap(merged, sample) : 0;
      busy += inside;
      if (is_at_work && sample.start >= merged.front().start && sample.end <= merged.back().end)
        elsewhere += sample.length() - inside;
    }
    // One that is at it whether or not requests wait does something else.
    if (busy > most && busy > elsewhere) busiest = tid;
    if (busiest == tid) most = busy;
  }
  return busiest;
}

// Requests that are woken together were one batch. It began when the first of them had begun to
// wait, and the batch before was over.
bool LinkToThread(std::vector<Waiter> waiters, Workload& workload, ActivityTable& activities) {
  const std::optional<std::string> tid = FindBatchingThread(workload, waiters);
  if (!tid) return false;
  WorkLane& lane = workload.lanes.emplace_back();
  lane.kind = WorkLane::Kind::kBatches;
  lane.tid = *tid;
  std::ranges::sort(waiters, {}, [](const Waiter& each) { return each.gap->end; });
  int64_t free_from = -model::kMaxTime;
  for (const Waiter& waiter : waiters) {
    const Gap& gap = *waiter.gap;
    if (lane.works.empty() || gap.end - lane.works.back().end > SlackOf(gap) ||
        gap.start >= lane.works.back().end) {
      if (!lane.works.empty()) free_from = lane.works.back().end;
      static_cast<Interval&>(lane.works.emplace_back()) = {gap.end, gap.end};
    }
    Work& batch = lane.works.back();
    batch.start = std::max(std::min(batch.start, gap.start), free_from);
    Link(waiter, lane, batch);
  }
  MeasureLane(workload.process, lane, activities);
  return true;
}

void AddGeneration(const analysis::RequestRecord& record, const std::vector<int64_t>& tokens,
                   int64_t first_step, ServedRequest& request) {
  Generation& generation = request.generation.emplace();
  generation.id = model::Args(record.args).Named("id").text();
  generation.prompt_tokens = record.facts.size;
  generation.output_tokens = std::ssize(tokens);
  generation.preemptions = record.facts.preemptions;
  generation.lead = record.start - request.start;
  generation.queued = std::clamp(first_step, record.start, record.end) - record.start;
  if (!tokens.empty()) generation.first_token = tokens.front() - record.start;
  std::vector<int64_t> gaps;
  for (size_t i = 1; i < tokens.size(); ++i) gaps.push_back(tokens[i] - tokens[i - 1]);
  generation.longest_gap = Quantile(gaps, 1);
  generation.median_gap = Median(std::move(gaps));
}

void MarkOversize(Work& work, uint32_t request, int64_t time, int64_t usual) {
  if (time < 2 * usual || time - usual < kShortestExcess) return;
  work.oversized = request;
  work.oversize = 1 - Ratio(usual, time);
}

void MarkOversizedTurns(Workload& workload, const Server& server) {
  std::map<uint32_t, std::vector<int64_t>> by_route;
  absl::flat_hash_map<uint32_t, int64_t> own_times;
  for (const auto& [lane, work] : workload.by_turn) {
    if (work->request != kNoIndex) own_times[work->request] += work->model_time;
  }
  for (const auto& [request, time] : own_times)
    by_route[server.requests[request].route].push_back(time);
  std::map<uint32_t, int64_t> usual;
  for (auto& [route, times] : by_route) usual[route] = Median(std::move(times));
  for (const auto& [lane, work] : workload.by_turn) {
    if (work->request == kNoIndex || server.requests[work->request].generation) continue;
    MarkOversize(*work, work->request, own_times[work->request],
                 usual[server.requests[work->request].route]);
  }
}

void LinkGaps(Timeline& timeline, WorkLane& lane, Interval served) {
  for (Gap& gap : timeline.gaps) {
    if (gap.end <= served.start || gap.start >= served.end) continue;
    gap.batches = &lane;
    gap.served = std::min(gap.end, served.end);
  }
}

}  // namespace

void LinkToldBatches(Workload& workload, Server& server, Timelines& timelines) {
  struct Told {
    WorkLane* lane = nullptr;
    Interval served{model::kMaxTime, -model::kMaxTime};
    std::vector<int64_t> tokens;
  };
  const analysis::ServingRecords& records = workload.process.records;
  absl::flat_hash_map<uint64_t, uint32_t> by_key;
  for (uint32_t i = 0; i < records.requests.size(); ++i) by_key[records.requests[i].facts.key] = i;
  std::vector<Told> told(records.batches.empty() ? 0 : records.requests.size());
  for (size_t i = 0; i < records.batches.size(); ++i) {
    const auto [lane, work] = workload.by_batch[i];
    int64_t prefill = 0;
    for (const model::BatchMember& member : records.batches[i].members) {
      (member.prefills ? prefill : server.engine.decode_tokens) += member.tokens;
      const auto known = by_key.find(member.request);
      if (known == by_key.end() || workload.indexes[known->second] == kNoIndex) continue;
      work->members.push_back(workload.indexes[known->second]);
      Told& own = told[known->second];
      own.lane = lane;
      own.served = {std::min(own.served.start, work->start), work->end};
      if (member.gets_token) own.tokens.push_back(work->end);
    }
    std::ranges::sort(work->members);
    if (lane->kind != WorkLane::Kind::kEngine) continue;
    ++server.engine.count;
    server.engine.with_prefill += prefill != 0 ? 1 : 0;
    server.engine.prefill_tokens += prefill;
    server.engine.time += work->length();
  }
  const auto is_engine = [](const WorkLane& lane) { return lane.kind == WorkLane::Kind::kEngine; };
  const auto engine = std::ranges::find_if(workload.lanes, is_engine);
  for (size_t i = 0; i < told.size(); ++i) {
    const analysis::RequestRecord& record = records.requests[i];
    Told& own = told[i];
    if (workload.indexes[i] == kNoIndex) continue;
    if (record.facts.is_engines()) {
      AddGeneration(record, own.tokens, own.served.start, server.requests[workload.indexes[i]]);
      own.served = record;
      server.engine.has_scheduler |= record.facts.kind == model::RequestKind::kEngine;
      if (own.lane == nullptr && engine != workload.lanes.end()) own.lane = &*engine;
    }
    if (own.lane != nullptr) LinkGaps(timelines[workload.indexes[i]], *own.lane, own.served);
  }
}

bool LinkBatchesByRule(Workload& workload, Timelines& timelines, ActivityTable& activities) {
  std::vector<Waiter> left;
  bool has_found = false;
  for (size_t i = 0; i < workload.indexes.size(); ++i) {
    const uint32_t request = workload.indexes[i];
    const analysis::RequestRecord& record = workload.process.records.requests[i];
    if (request == kNoIndex || record.facts.is_engines()) continue;
    for (Gap& gap : timelines[request].gaps) {
      const bool was_never_woken =
          (record.flags & model::Event::kUnfinished) != 0 && gap.end == record.end;
      if (gap.kind != Gap::Kind::kFuture || gap.batches != nullptr || was_never_woken) continue;
      if (LinkToTurn({request, &gap}, workload)) {
        has_found = true;
      } else if (gap.length() >= kShortestBatch) {
        left.push_back({request, &gap});
      }
    }
  }
  return (!left.empty() && LinkToThread(std::move(left), workload, activities)) || has_found;
}

void MarkOversizedWork(Workload& workload, const Server& server) {
  const auto stands_out = [&](uint32_t index) {
    const ServedRequest& request = server.requests[index];
    return request.size() > kMuchLarger * server.routes[request.route].usual_size;
  };
  // In an engine's step, only a prompt that is being read can be the cause.
  absl::flat_hash_map<const Work*, const analysis::BatchRecord*> steps;
  for (size_t i = 0; i < workload.by_batch.size(); ++i)
    steps[workload.by_batch[i].second] = &workload.process.records.batches[i];
  absl::flat_hash_map<uint64_t, uint32_t> by_key;
  for (size_t i = 0; i < workload.indexes.size() && !steps.empty(); ++i)
    by_key[workload.process.records.requests[i].facts.key] = workload.indexes[i];
  for (WorkLane& lane : workload.lanes) {
    std::vector<int64_t> times;
    for (const Work& work : lane.works) {
      if (!work.members.empty()) times.push_back(work.model_time);
    }
    const int64_t usual = Median(std::move(times));
    for (Work& work : lane.works) {
      std::vector<uint32_t> suspects = work.members;
      if (lane.kind == WorkLane::Kind::kEngine) {
        suspects.clear();
        for (const model::BatchMember& member : steps.at(&work)->members) {
          const auto known = by_key.find(member.request);
          if (member.prefills && known != by_key.end() && known->second != kNoIndex)
            suspects.push_back(known->second);
        }
      }
      const auto largest = std::ranges::max_element(
          suspects, {}, [&](uint32_t index) { return server.requests[index].size(); });
      if (largest != suspects.end() && stands_out(*largest))
        MarkOversize(work, *largest, work.model_time, usual);
    }
  }
  MarkOversizedTurns(workload, server);
}

}  // namespace tracerd::job
