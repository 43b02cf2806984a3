#include "trace/job/serving/workload.h"

#include "trace/job/reader.h"

namespace tracerd::job {
namespace {

using analysis::Turn;

// What is left of `whole` outside the intervals, which are in order and apart.
template <typename Each, typename Add>
void ForEachRest(Interval whole, const std::vector<Each>& intervals, Add add) {
  auto next = std::ranges::upper_bound(intervals, whole.start, {}, &Interval::end);
  for (; next != intervals.end() && next->start < whole.end; ++next) {
    if (next->start > whole.start) add(Interval{whole.start, next->start});
    whole.start = next->end;
  }
  if (whole.start < whole.end) add(whole);
}

// Where they overlap, the earlier keeps its time.
void MakeApart(std::vector<Timeline::Stretch>& stretches) {
  std::ranges::stable_sort(stretches, {}, &Interval::start);
  int64_t reached = -model::kMaxTime;
  for (Timeline::Stretch& each : stretches) {
    each.start = std::max(each.start, reached);
    reached = std::max(reached, each.end);
  }
  std::erase_if(stretches, [](const Interval& each) { return each.length() <= 0; });
}

void AddThreadWaits(Timeline& timeline) {
  for (const Timeline::Stretch& stretch : timeline.stretches) {
    for (const ThreadWait& wait :
         stretch.work != nullptr ? std::span(stretch.work->waits) : std::span<const ThreadWait>()) {
      const Interval time{std::max(wait.start, stretch.start), std::min(wait.end, stretch.end)};
      if (time.length() > 0)
        timeline.gaps.push_back(
            {time, wait.is_for_lock ? Gap::Kind::kLock : Gap::Kind::kFuture, wait.activity});
    }
  }
}

}  // namespace

Workload::Workload(const ServingProcess& its_process, std::vector<uint32_t> its_indexes,
                   ActivityTable& activities)
    : process(its_process),
      indexes(std::move(its_indexes)),
      by_turn(process.records.turns.size()),
      by_batch(process.records.batches.size()) {
  AddTurns(activities);
  AddBatches(activities);
}

void Workload::AddTurns(ActivityTable& activities) {
  const analysis::ServingRecords& records = process.records;
  for (const auto& [tid, turns] : records.threads) {
    WorkLane& lane = lanes.emplace_back();
    lane.tid = tid;
    const auto has = [&, &own = turns](model::TurnKind kind) {
      return std::ranges::any_of(own, [&](uint32_t i) { return records.turns[i].kind == kind; });
    };
    lane.kind = has(model::TurnKind::kStep)     ? WorkLane::Kind::kLoop
                : has(model::TurnKind::kThread) ? WorkLane::Kind::kRequests
                                                : WorkLane::Kind::kPool;
    lane.works.reserve(turns.size());
    for (const uint32_t index : turns) {
      const Turn& turn = records.turns[index];
      Work& work = lane.works.emplace_back();
      static_cast<Interval&>(work) = turn;
      work.turn = index;
      if (turn.request != kNoIndex) work.request = indexes[turn.request];
    }
    AddWorkBetweenTurns(process, lane);
    MeasureLane(process, lane, activities);
    for (Work& work : lane.works) {
      if (work.turn != kNoIndex) by_turn[work.turn] = {&lane, &work};
    }
  }
}

void Workload::AddBatches(ActivityTable& activities) {
  const std::vector<analysis::BatchRecord>& batches = process.records.batches;
  std::map<uint32_t, std::vector<uint32_t>> by_track;
  for (uint32_t i = 0; i < batches.size(); ++i) by_track[batches[i].track].push_back(i);
  for (const auto& [track, own] : by_track) {
    WorkLane& lane = lanes.emplace_back();
    lane.tid = process.reader->trace().tracks()[track].tid;
    lane.kind = WorkLane::Kind::kBatches;
    lane.works.reserve(own.size());
    for (const uint32_t index : own) {
      // An engine schedules a step while the one before still runs.
      const int64_t start = lane.works.empty()
                                ? batches[index].start
                                : std::max(batches[index].start, lane.works.back().end);
      Work& work = lane.works.emplace_back();
      static_cast<Interval&>(work) = {start, std::max(start, batches[index].end)};
      by_batch[index] = {&lane, &work};
      if (!batches[index].members.empty() && batches[index].members.front().tokens != 0)
        lane.kind = WorkLane::Kind::kEngine;
    }
    MeasureLane(process, lane, activities);
    if (lane.kind == WorkLane::Kind::kBatches)
      for (Work& work : lane.works) FillFromPools(work);
  }
}

// A task's batch may only await the pool's job that does its work.
void Workload::FillFromPools(Work& batch) const {
  for (const WorkLane& lane : lanes) {
    if (lane.kind != WorkLane::Kind::kPool) continue;
    const auto job = std::ranges::lower_bound(lane.works, batch.start, {}, &Work::start);
    if (job == lane.works.end() || job->end > batch.end || job->request != kNoIndex ||
        job->length() < batch.length() / 2) {
      continue;
    }
    batch.pieces = job->pieces;
    batch.pieces.push_back({0, batch.length() - job->length()});
    batch.waits = job->waits;
    batch.model_time = job->model_time;
    return;
  }
}

Gap Workload::DescribeGap(Interval time, uint32_t suspended, uint32_t resumed,
                          ActivityTable& activities) const {
  using enum model::CodeRole;
  const std::vector<Turn>& turns = process.records.turns;
  const Reader& reader = *process.reader;
  const model::FrameId stack = turns[suspended].stack;
  const StackFacts& facts = reader.stacks()[stack];
  const auto awaits = [&](model::CodeRole role) {
    return (facts.roles_below_own & AnyOfCode(role)) != 0;
  };
  Gap gap{time};
  const WorkLane* lane = by_turn[resumed != kNoIndex ? resumed : suspended].first;
  if (lane->kind == WorkLane::Kind::kLoop) gap.loop = lane;
  const uint32_t waker = resumed != kNoIndex ? turns[resumed].waker : kNoIndex;
  if (waker != kNoIndex) {
    gap.waker = by_turn[waker].second->request;
    gap.waking_task = turns[waker].task;
  }
  Activity activity;
  activity.state = State::kAwait;
  activity.wait = awaits(kSleep)        ? model::Wait::kSleep
                  : awaits(kSocketWait) ? model::Wait::kSocket
                  : awaits(kLockWait)   ? model::Wait::kLock
                                        : model::Wait::kUnknown;
  activity.place = reader.PlaceOf(facts.own != 0 ? facts.own : reader.LineOf(stack));
  // A library's future that no task has set is most likely a client's, set by its socket.
  const bool is_own_future = facts.own != 0 && reader.LineOf(stack) == reader.LineOf(facts.own);
  if (activity.wait == model::Wait::kLock) gap.kind = Gap::Kind::kLock;
  if (activity.wait == model::Wait::kUnknown && (is_own_future || waker != kNoIndex))
    gap.kind = Gap::Kind::kFuture;
  gap.activity = activities.Intern(std::move(activity));
  return gap;
}

Timeline Workload::TimelineOf(const analysis::RequestRecord& request,
                              ActivityTable& activities) const {
  const std::vector<Turn>& turns = process.records.turns;
  const auto clipped = [&](int64_t start, int64_t end) {
    return Interval{std::max(start, request.start), std::min(end, request.end)};
  };
  Timeline timeline;
  timeline.first_lane = by_turn[request.turns.front()].first;
  timeline.backlog_until =
      std::clamp(turns[request.turns.front()].ready, request.start, request.end);
  for (const uint32_t index : request.turns) {
    timeline.stretches.push_back({clipped(turns[index].start, turns[index].end),
                                  by_turn[index].first, by_turn[index].second});
  }
  MakeApart(timeline.stretches);
  std::vector<Timeline::Stretch> ready;
  std::vector<std::pair<int64_t, uint32_t>> resumptions;
  for (const uint32_t index : request.turns) {
    ForEachRest(clipped(turns[index].ready, turns[index].start), timeline.stretches,
                [&](Interval rest) {
                  ready.push_back({rest, by_turn[index].first});
                });
    resumptions.emplace_back(turns[index].ready, index);
  }
  timeline.stretches.insert(timeline.stretches.end(), ready.begin(), ready.end());
  MakeApart(timeline.stretches);
  std::ranges::sort(resumptions);

  // The task that goes on next is the one whose wait mattered. If none does, it is the last one to
  // have waited in the user's code.
  uint32_t last_waiting = request.turns.front();
  auto passed = request.turns.begin();
  const auto is_telling = [&](uint32_t turn) {
    return process.reader->stacks()[turns[turn].stack].own != 0;
  };
  ForEachRest({timeline.backlog_until, request.end}, timeline.stretches, [&](Interval time) {
    for (; passed != request.turns.end() && turns[*passed].start < time.start; ++passed) {
      if (turns[*passed].stack != 0 && (is_telling(*passed) || !is_telling(last_waiting)))
        last_waiting = *passed;
    }
    const auto next = std::ranges::lower_bound(resumptions, std::pair(time.end, uint32_t{0}));
    const uint32_t resumed = next != resumptions.end() ? next->second : kNoIndex;
    const uint32_t previous = resumed != kNoIndex ? turns[resumed].previous : kNoIndex;
    const bool is_own = previous != kNoIndex && (is_telling(previous) || !is_telling(last_waiting));
    timeline.gaps.push_back(
        DescribeGap(time, is_own ? previous : last_waiting, resumed, activities));
  });
  AddThreadWaits(timeline);
  return timeline;
}

}  // namespace tracerd::job
