#include "trace/correlate/correlator.h"

#include <algorithm>
#include <tuple>

#include "proto/stored_values.h"
#include "trace/store/trace.h"

namespace tracerd::correlate {
namespace {

constexpr size_t kCachedBlocks = 64;

// Correlation ids have 32 bits and can wrap within an hour. A call with the right id that is
// further away than this is taken to be from another round.
constexpr int64_t kMaxLaunchDistance = int64_t{600} * 1'000'000'000;

}  // namespace

Correlator::Correlator(store::Trace& trace)
    : Correlator([&trace](size_t block) { return store::ReadShared(trace, block); }) {
  for (const model::Track& track : trace.tracks()) AddTrack(track);
  for (const model::BlockInfo& info : trace.blocks()) AddBlock(info);
}

void Correlator::AddTrack(const model::Track& track) {
  if (track.kind == model::TrackKind::kThread) {
    processes_[track.process].threads_by_tid[track.tid].push_back(tracks_.size());
  }
  tracks_.push_back(track);
  blocks_by_track_.emplace_back();
}

void Correlator::AddBlock(const model::BlockInfo& info) {
  const size_t block = block_count_++;
  const model::Track& track = tracks_[info.track];
  ProcessIndex& process = processes_[track.process];
  if (track.kind == model::TrackKind::kCalls) process.calls.Add(block, info.keys);
  if (track.kind != model::TrackKind::kThread) return;
  process.host_spans.Add(block, info.ids);
  process.forward_ops.Add(block, info.keys);
  blocks_by_track_[info.track].push_back({info.from, info.to, block});
}

void Correlator::Complete(const model::EventBlock& device_work, std::vector<model::Link>& links) {
  links.resize(device_work.events.size());
  for (size_t i = 0; i < links.size(); ++i) {
    if (links[i].Has(model::Link::kHasOp | model::Link::kHasSpan)) continue;
    links[i] = LinkFor(tracks_[device_work.track].process, device_work.events[i]);
  }
}

model::Link Correlator::LinkFor(uint32_t process, const model::Event& work) {
  model::Link link;
  const std::optional<Found> launch = FindCall(process, work.value, work.start, kMaxLaunchDistance);
  if (launch) {
    link.flags = model::Link::kHasLaunch;
    link.launch_start = launch->event.start;
    link.launch_track = launch->track;
  }

  // An explicit link wins over containment, and is never second-guessed by it.
  const std::optional<Found> owner =
      launch && launch->event.link != 0 ? FindById(process, launch->event.link) : launch;
  const auto nearest = [&](model::EventKind kind) {
    return !owner || owner->event.kind == kind ? owner : FindAround(*owner, kind);
  };
  // A graph's replay runs no ops, so its work goes to the op that was captured, if that is known.
  // That needs no launch, whose id some versions of CUPTI get wrong.
  const std::optional<Found> node =
      work.link != 0 ? FindCall(process, work.link, work.start, INT64_MAX) : std::nullopt;
  const std::optional<Found> captured =
      node ? FindAround(*node, model::EventKind::kOp) : std::nullopt;
  if (const std::optional<Found> op = captured ? captured : nearest(model::EventKind::kOp)) {
    link.flags |= model::Link::kHasOp;
    link.op_id = op->event.id;
    link.op_track = op->track;
    link.op_name = op->event.name;
    link.stack = op->event.stack;
    link.module = op->event.module;
    link.forward = op->event.link;
  }
  if (const std::optional<Found> span = nearest(model::EventKind::kSpan)) {
    link.flags |= model::Link::kHasSpan;
    link.span_name = span->event.name;
  }
  return link;
}

std::optional<Correlator::Found> Correlator::FindCall(uint32_t process, uint64_t id, int64_t time,
                                                      int64_t max_distance) {
  std::optional<Found> best;
  int64_t best_distance = max_distance;
  processes_[process].calls.ForEachHolding(id, [&](size_t block) {
    IndexedBlock& calls = Load(block);
    for (const auto& [key, call] : calls.WithKey(id)) {
      const int64_t distance = std::abs(time - call->start);
      if (distance >= best_distance) continue;
      best = {*call, calls.track()};
      best_distance = distance;
    }
  });
  return best;
}

std::optional<Correlator::Found> Correlator::FindById(uint32_t process, uint64_t id) {
  std::optional<Found> found;
  processes_[process].host_spans.ForEachHolding(id, [&](size_t block) {
    IndexedBlock& spans = Load(block);
    if (const model::Event* span = spans.WithId(id)) found = {*span, spans.track()};
  });
  if (found && found->event.Has(model::Event::kAsync)) return std::nullopt;
  return found;
}

// Whatever contains the event is open at its end, and so is in the block that covers that time.
std::optional<Correlator::Found> Correlator::FindAround(const Found& inner, model::EventKind kind) {
  const model::Track& where = tracks_[inner.track];
  const int64_t time = inner.event.end;
  std::optional<Found> best;
  for (const uint32_t track : processes_[where.process].threads_by_tid[where.tid]) {
    const std::vector<TimedBlock>& blocks = blocks_by_track_[track];
    auto covering = std::partition_point(blocks.begin(), blocks.end(),
                                         [&](const TimedBlock& block) { return block.to < time; });
    for (; covering != blocks.end() && covering->from <= time; ++covering) {
      const model::Event* span = Load(covering->block).Innermost(kind, inner.event.start, time);
      // Ids rise from parent to child.
      if (span != nullptr && (!best || std::tie(span->start, span->id) >
                                           std::tie(best->event.start, best->event.id))) {
        best = {*span, track};
      }
    }
  }
  return best;
}

// Ops that make no autograd node repeat the number of the next one that does, so take the last.
std::optional<model::Event> Correlator::ForwardOp(uint32_t process, uint64_t forward) {
  const uint64_t number = abi::SequenceNumber(forward);
  std::optional<model::Event> latest;
  processes_[process].forward_ops.ForEachHolding(number, [&](size_t block) {
    for (const auto& [key, op] : Load(block).WithKey(number)) {
      const bool same_thread = op->value == forward || abi::SequenceThread(op->value) == 0;
      if (same_thread && (!latest || op->start >= latest->start)) latest = *op;
    }
  });
  return latest;
}

std::string_view Correlator::ArgsOfOp(uint32_t process, uint64_t id) {
  std::optional<size_t> holder;
  processes_[process].host_spans.ForEachHolding(id, [&](size_t block) {
    if (!holder && Load(block).WithId(id) != nullptr) holder = block;
  });
  if (!holder) return {};
  IndexedBlock& spans = Load(*holder);
  return spans.ArgsOf(*spans.WithId(id));
}

IndexedBlock& Correlator::Load(size_t block) {
  if (cache_.size() >= kCachedBlocks && !cache_.contains(block)) {
    cache_.erase(std::min_element(cache_.begin(), cache_.end(), [](const auto& a, const auto& b) {
      return a.second.last_use < b.second.last_use;
    }));
  }
  Cached& cached = cache_[block];
  if (!cached.block) cached.block = std::make_unique<IndexedBlock>(read_(block));
  cached.last_use = ++uses_;
  return *cached.block;
}

}  // namespace tracerd::correlate
