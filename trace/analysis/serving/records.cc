#include "trace/analysis/serving/records.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "trace/analysis/outliers.h"

namespace tracerd::analysis {
namespace {

using model::Role;

struct StoredTurn {
  Turn turn;
  model::TurnFacts facts;
};

void AddBlock(const store::Trace& trace, const model::EventBlock& block, ServingRecords& records,
              std::vector<StoredTurn>& turns) {
  const Role role = model::RoleOfTrack(trace.tracks()[block.track]);
  for (const model::Event& event : block.events) {
    if (event.Has(model::Event::kContinues) || event.end < event.start) continue;
    const model::Args args(block.args[event.args]);
    const model::Interval time{event.start, event.end};
    if (role == Role::kRequest) {
      records.requests.push_back({time,
                                  model::RequestFacts::Of(args),
                                  trace.strings()[event.name],
                                  event.name,
                                  block.args[event.args],
                                  event.flags,
                                  {}});
    } else if (role == Role::kBatch) {
      records.batches.push_back({time, block.track, model::MembersOf(args)});
    } else {
      auto& [turn, facts] = turns.emplace_back(StoredTurn{{time}, model::TurnFacts::Of(args)});
      turn.ready = turn.start - facts.ready_for;
      turn.track = block.track;
      turn.stack = event.stack;
      turn.name = event.name;
      turn.kind = facts.kind;
      turn.is_unfinished = event.Has(model::Event::kUnfinished);
    }
  }
}

void LinkTurns(const store::Trace& trace, std::vector<StoredTurn> stored, ServingRecords& records) {
  struct Address {
    std::vector<uint32_t> turns;
    bool is_alive = false;
  };
  absl::flat_hash_map<uint64_t, Address> addresses;
  absl::flat_hash_map<uint64_t, uint32_t> requests;
  for (uint32_t i = 0; i < records.requests.size(); ++i)
    requests[records.requests[i].facts.key] = i;
  std::ranges::stable_sort(stored, {}, [](const StoredTurn& each) { return each.turn.start; });
  for (auto& [turn, facts] : stored) {
    const auto index = static_cast<uint32_t>(records.turns.size());
    std::vector<uint32_t>& thread = records.threads[trace.tracks()[turn.track].tid];
    if (!thread.empty()) turn.start = std::max(turn.start, records.turns[thread.back()].end);
    turn.end = std::max(turn.start, turn.end);
    thread.push_back(index);
    if (const auto waker = addresses.find(facts.waker); waker != addresses.end()) {
      const auto after = std::ranges::partition_point(waker->second.turns, [&](uint32_t each) {
        return records.turns[each].start <= turn.ready;
      });
      if (after != waker->second.turns.begin()) turn.waker = after[-1];
    }
    Address& address = addresses[facts.task];
    if (std::exchange(address.is_alive, !facts.is_last)) {
      turn.previous = address.turns.back();
      turn.task = records.turns[turn.previous].task;
    } else {
      turn.task = records.first_turns.size();
      records.first_turns.push_back(index);
    }
    address.turns.push_back(index);
    // A task that outlives the request which made it is no longer that one's.
    if (const auto request = requests.find(facts.request);
        request != requests.end() && turn.start <= records.requests[request->second].end) {
      records.requests[turn.request = request->second].turns.push_back(index);
    }
    if (!facts.error.empty()) records.errors[index] = std::move(facts.error);
    records.turns.push_back(turn);
  }
}

// Follows which span's work each task does.
class SpanOwners {
 public:
  explicit SpanOwners(const ServingRecords& records)
      : records_(records), by_task_(records.first_turns.size()) {}

  void Add(uint32_t task, uint32_t request) { by_task_[task].push_back(request); }

  // The request whose span was open in that task at that time, or when the task was made.
  uint32_t Find(uint32_t task, int64_t time) const {
    constexpr int kMostAncestors = 64;
    for (int i = 0; i < kMostAncestors; ++i) {
      const auto after = std::ranges::partition_point(
          by_task_[task], [&](uint32_t each) { return records_.requests[each].start <= time; });
      if (after != by_task_[task].begin() && time <= records_.requests[after[-1]].end)
        return after[-1];
      const uint32_t maker = records_.MakerOf(task);
      if (maker == kNoIndex) break;
      time = records_.turns[records_.first_turns[task]].ready;
      task = records_.turns[maker].task;
    }
    return kNoIndex;
  }

 private:
  const ServingRecords& records_;
  std::vector<std::vector<uint32_t>> by_task_;
};

}  // namespace

uint32_t ServingRecords::TurnAt(const std::string& tid, int64_t time) const {
  const auto thread = threads.find(tid);
  if (thread == threads.end()) return kNoIndex;
  const auto after = std::ranges::partition_point(
      thread->second, [&](uint32_t each) { return turns[each].start <= time; });
  return after != thread->second.begin() && time <= turns[after[-1]].end ? after[-1] : kNoIndex;
}

bool HasServingEvents(const store::Trace& trace, uint32_t process) {
  return std::ranges::any_of(trace.BlocksOf(process), [&](size_t block) {
    const Role role = model::RoleOfTrack(trace.TrackOf(block));
    return role == Role::kRequest || role == Role::kTurn;
  });
}

ServingRecords ReadServingRecords(store::Trace& trace, uint32_t process) {
  ServingRecords records;
  std::vector<StoredTurn> turns;
  for (const size_t block : trace.BlocksOf(process)) {
    const Role role = model::RoleOfTrack(trace.TrackOf(block));
    if (role == Role::kRequest || role == Role::kTurn || role == Role::kBatch)
      AddBlock(trace, trace.ReadEvents(block), records, turns);
  }
  std::ranges::stable_sort(records.requests, {}, &RequestRecord::start);
  std::ranges::stable_sort(records.batches, {}, &BatchRecord::start);
  LinkTurns(trace, std::move(turns), records);
  return records;
}

std::vector<UserSpan> ReadUserSpans(store::Trace& trace, uint32_t process,
                                    const ServingRecords& records) {
  std::vector<UserSpan> spans;
  for (const size_t index : trace.BlocksOf(process)) {
    const model::Track& track = trace.TrackOf(index);
    if (track.kind != model::TrackKind::kThread) continue;
    const model::EventBlock block = trace.ReadEvents(index);
    for (const model::Event& event : block.events) {
      if (event.kind != model::EventKind::kSpan || event.Has(model::Event::kContinues) ||
          !IsUserSpan(event, trace.MeaningOf(event))) {
        continue;
      }
      spans.push_back(
          {event, block.args[event.args], block.track, records.TurnAt(track.tid, event.start)});
    }
  }
  std::ranges::stable_sort(spans, {}, [](const UserSpan& each) { return each.event.start; });
  return spans;
}

void TakeSpansAsRequests(store::Trace& trace, uint32_t process, ServingRecords& records) {
  const bool has_tasks = !records.turns.empty();
  SpanOwners owners(records);
  std::map<uint32_t, int64_t> busy_until;  // by track
  std::vector<StoredTurn> own_threads;
  for (const auto& [span, args, track, turn] : ReadUserSpans(trace, process, records)) {
    if (has_tasks
            ? turn == kNoIndex || owners.Find(records.turns[turn].task, span.start) != kNoIndex
            : span.start < busy_until.try_emplace(track, span.start).first->second) {
      continue;
    }
    const auto index = static_cast<uint32_t>(records.requests.size());
    const std::string& name = trace.strings()[span.name];
    RequestRecord& request = records.requests.emplace_back();
    request = {
        {span.start, span.end}, {}, model::RequestFamily(name), span.name, args, span.flags, {}};
    request.facts.key = index + 1;
    if (request.route != name && !model::Args(args).Named("path"))
      request.args = model::ArgsBuilder(model::Args(args)).Add("path", name).Take();
    if (has_tasks) {
      owners.Add(records.turns[turn].task, index);
      request.turns.push_back(turn);
    } else if (!span.Has(model::Event::kAsync)) {
      busy_until[track] = span.end;
      Turn own{{span.start, span.end}, span.start, track};
      own.kind = model::TurnKind::kThread;
      own_threads.push_back({own, {own.kind, index + 1, 0, index + 1, 0, true, ""}});
    }
  }
  if (!has_tasks) return LinkTurns(trace, std::move(own_threads), records);
  for (uint32_t index = 0; index < records.turns.size(); ++index) {
    Turn& turn = records.turns[index];
    const uint32_t owner = owners.Find(turn.task, turn.start);
    if (owner != kNoIndex && turn.start <= records.requests[owner].end &&
        index > records.requests[owner].turns.back()) {
      records.requests[owner].turns.push_back(index);
    }
  }
  for (uint32_t request = 0; request < records.requests.size(); ++request) {
    for (const uint32_t turn : records.requests[request].turns)
      records.turns[turn].request = request;
  }
}

}  // namespace tracerd::analysis
