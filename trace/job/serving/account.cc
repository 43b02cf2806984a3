#include "trace/job/serving/account.h"

#include "base/statistics.h"
#include "trace/analysis/intervals.h"

namespace tracerd::job {
namespace {

constexpr int64_t kMostWorksInAWait = 256;
// A loop that rests for less than this between two turns had work waiting.
constexpr int64_t kShortestRest = 2'000'000;

void AddPart(std::vector<Part>& parts, Part part) {
  // A long stream may wait behind any number of other requests.
  constexpr size_t kMostPartsWithCulprits = 128;
  if (part.time <= 0) return;
  if (parts.size() >= kMostPartsWithCulprits && !part.is_for_size) part.culprit = kNoIndex;
  const auto same = std::ranges::find_if(parts, [&](const Part& each) {
    return each.state == part.state && each.activity == part.activity &&
           each.culprit == part.culprit && each.is_for_size == part.is_for_size;
  });
  same != parts.end() ? void(same->time += part.time) : parts.push_back(part);
}

void SortParts(std::vector<Part>& parts) {
  std::ranges::stable_sort(parts, std::greater(), &Part::time);
}

class Accountant {
 public:
  Accountant(const Workload& workload, uint32_t request, Server& server, ActivityTable& activities)
      : workload_(workload),
        index_(request),
        request_(server.requests[request]),
        activities_(activities) {}

  void Keep(const Timeline& timeline) {
    if (timeline.first_lane != nullptr) AddBacklog(timeline);
    for (const Timeline::Stretch& stretch : timeline.stretches) {
      if (stretch.work != nullptr) {
        AddOwn(*stretch.work, stretch);
      } else {
        const State state =
            stretch.lane->kind == WorkLane::Kind::kLoop ? State::kLoop : State::kPool;
        AddRest(AddBehind({stretch}, *stretch.lane, state), state, 0);
      }
    }
    for (const Gap& gap : timeline.gaps) AddGap(gap);
    std::vector<Part>& parts = request_.parts;
    SortParts(parts);
    // Shares of a turn are rounded.
    if (!parts.empty()) parts.front().time += request_.length() - request_.States().Sum();
    parts.shrink_to_fit();
  }

 private:
  using Intervals = std::vector<Interval>;

  void AddPiece(State state, const Work& work, Piece piece, double share) {
    const Activity& activity = activities_[piece.activity];
    const int64_t time = Scaled(piece.time, share);
    const int64_t for_size = activity.is_model ? Scaled(time, work.oversize) : 0;
    const bool is_long = !activity.is_model && piece.time >= kLongActivity;
    AddPart(request_.parts, {state, true, piece.activity, work.oversized, for_size});
    AddPart(request_.parts,
            {state, false, piece.activity,
             is_long && work.request != index_ ? work.request : kNoIndex, time - for_size});
  }

  // Its waits are among the timeline's gaps.
  void AddOwn(const Work& work, Interval time) {
    const int64_t waited = analysis::Overlap(work.waits, work);
    const double share =
        Ratio(time.length() - analysis::Overlap(work.waits, time), work.length() - waited);
    for (const Piece& piece : work.pieces)
      AddPiece(activities_[piece.activity].state, work, piece, share);
  }

  void AddWork(State state, const Work& work, int64_t time) {
    if (state == State::kQueue && work.Serves(index_)) state = State::kBatch;
    const double share = Ratio(time, work.length());
    for (const Piece& piece : work.pieces) AddPiece(state, work, piece, share);
    for (const ThreadWait& wait : work.waits)
      AddPiece(state, work, {wait.activity, wait.length()}, share);
  }

  // Gives what the lane's work does not cover.
  Intervals AddBehind(const Intervals& waits, const WorkLane& lane, State state) {
    Intervals rest;
    for (Interval wait : waits) {
      auto work = std::ranges::upper_bound(lane.works, wait.start, {}, &Interval::end);
      const auto last = std::ranges::lower_bound(lane.works, wait.end, {}, &Interval::start);
      if (last - work > kMostWorksInAWait) {
        AddBehindMany(wait, lane, state);
        continue;
      }
      for (; work < last; ++work) {
        if (work->start > wait.start) rest.push_back({wait.start, work->start});
        const int64_t end = std::min(work->end, wait.end);
        AddWork(state, *work, end - std::max(work->start, wait.start));
        wait.start = end;
      }
      if (wait.length() > 0) rest.push_back(wait);
    }
    return rest;
  }

  // By even samples, or a long queue would take quadratic time.
  void AddBehindMany(Interval wait, const WorkLane& lane, State state) {
    const int64_t each = wait.length() / kMostWorksInAWait;
    for (int64_t i = 0; i < kMostWorksInAWait; ++i) {
      const Work* work = analysis::IntervalAt(lane.works, wait.start + i * each + each / 2);
      work != nullptr ? AddWork(state, *work, each)
                      : AddPart(request_.parts, {state, false, 0, kNoIndex, each});
    }
  }

  void AddRest(const Intervals& rest, State state, uint32_t activity) {
    for (const Interval& each : rest)
      AddPart(request_.parts, {state, false, activity, kNoIndex, each.length()});
  }

  void AddBacklog(const Timeline& timeline) {
    const WorkLane& lane = *timeline.first_lane;
    const State state = lane.kind == WorkLane::Kind::kLoop ? State::kLoop : State::kBacklog;
    AddRest(AddBehind({{request_.start, timeline.backlog_until}}, lane, state), State::kBacklog, 0);
  }

  Intervals AddBehindLoop(const Intervals& waits, const Gap& gap) {
    return gap.loop != nullptr ? AddBehind(waits, *gap.loop, State::kLoop) : waits;
  }

  void AddGap(const Gap& gap) {
    if (gap.batches != nullptr) {
      const Intervals idle = AddBehind({{gap.start, gap.served}}, *gap.batches, State::kQueue);
      Activity waiting;
      waiting.state = State::kQueue;
      waiting.place = activities_[gap.activity].place;
      AddRest(AddBehindLoop(idle, gap), State::kQueue, activities_.Intern(std::move(waiting)));
      AddRest(AddBehindLoop({{gap.served, gap.end}}, gap),
              gap.loop != nullptr ? State::kLoop : State::kQueue, 0);
    } else if (gap.loop != nullptr) {
      AddAwait(gap);
    } else if (gap.kind != Gap::Kind::kLock || !AddBehindHolder(gap)) {
      AddRest({gap}, gap.activity != 0 ? activities_[gap.activity].state : State::kQueue,
              gap.activity);
    }
  }

  // What it awaited may have come at any time during a hold-up of the loop that it ended with.
  void AddAwait(const Gap& gap) {
    constexpr int kMostTurns = 64;
    const std::vector<Work>& works = gap.loop->works;
    int64_t held_from = gap.end;
    int64_t reached = gap.end;
    auto work = std::ranges::lower_bound(works, gap.end, {}, &Interval::start);
    for (int i = 0; i < kMostTurns && work != works.begin() && reached > gap.start; ++i) {
      if (reached - (--work)->end > kShortestRest) break;
      reached = std::max(work->start, gap.start);
      if (work->length() >= kLongActivity) held_from = reached;
    }
    if (held_from - gap.start < kShortestRest / 4) held_from = gap.start;
    AddRest(AddBehindLoop({{held_from, gap.end}}, gap), State::kLoop, 0);
    AddRest({{gap.start, held_from}}, State::kAwait, gap.activity);
  }

  // While a thread waits for a lock, its holder is the request that is at work.
  bool AddBehindHolder(const Gap& gap) {
    std::vector<std::pair<const Work*, int64_t>> holders;
    int64_t all = 0;
    for (const WorkLane& lane : workload_.lanes) {
      if (lane.kind != WorkLane::Kind::kPool && lane.kind != WorkLane::Kind::kRequests) continue;
      auto work = std::ranges::upper_bound(lane.works, gap.start, {}, &Interval::end);
      for (int64_t i = 0;
           work != lane.works.end() && work->start < gap.end && i < kMostWorksInAWait;
           ++work, ++i) {
        const Interval both{std::max(work->start, gap.start), std::min(work->end, gap.end)};
        const int64_t time = both.length() - analysis::Overlap(work->waits, both);
        if (work->request == index_ || time <= 0) continue;
        holders.emplace_back(&*work, time);
        all += time;
      }
    }
    if (all < gap.length() / 2) return false;
    for (const auto& [work, time] : holders) {
      const int64_t busy = work->length() - analysis::Overlap(work->waits, *work);
      for (const Piece& piece : work->pieces)
        AddPiece(State::kQueue, *work, piece, Ratio(gap.length(), all) * Ratio(time, busy));
    }
    return true;
  }

  const Workload& workload_;
  uint32_t index_;
  ServedRequest& request_;
  ActivityTable& activities_;
};

}  // namespace

void KeepAccount(const Workload& workload, const Timeline& timeline, uint32_t request,
                 Server& server, ActivityTable& activities) {
  Accountant(workload, request, server, activities).Keep(timeline);
}

void FollowLocks(const Timeline& timeline, uint32_t request, Server& server) {
  std::vector<Part>& parts = server.requests[request].parts;
  for (const Gap& gap : timeline.gaps) {
    if (gap.kind != Gap::Kind::kLock || gap.waker == kNoIndex || gap.waker == request) continue;
    const auto wait = std::ranges::find_if(parts, [&](const Part& part) {
      return part.state == State::kAwait && part.activity == gap.activity;
    });
    const std::vector<Part>& theirs = server.requests[gap.waker].parts;
    const auto held = std::ranges::find_if(theirs, [&](const Part& part) {
      // The waker may itself have waited in line, behind the one that held the lock for long.
      const bool is_own = part.state <= State::kBatch || part.state == State::kAwait ||
                          (part.state == State::kQueue && part.culprit != kNoIndex);
      return is_own && part.activity != gap.activity;
    });
    if (wait == parts.end() || held == theirs.end()) continue;
    const bool is_long = held->time >= kLongActivity && !server.activities[held->activity].is_model;
    *wait = {State::kQueue, held->is_for_size, held->activity,
             held->culprit != kNoIndex ? held->culprit
             : is_long                 ? gap.waker
                                       : kNoIndex,
             wait->time};
  }
}

}  // namespace tracerd::job
