#include "trace/job/sweep.h"

#include <set>

#include "base/statistics.h"
#include "trace/job/reader.h"
#include "trace/job/segments.h"

namespace tracerd::job {
namespace {

// A shorter gap is put down to the cost of launching, and a longer one to what the host did in it.
constexpr int64_t kLaunchGap = 1'000'000;
// Where launches are not recorded, work that follows so closely is taken to have been queued.
constexpr int64_t kQueuedGap = 3'000;

// What a thread does only while it has a core.
constexpr CauseSet kOnACore =
    AnyOf(Cause::kPython, Cause::kOp, Cause::kLayout, Cause::kGarbageCollection, Cause::kCompile,
          Cause::kLaunch, Cause::kInput, Cause::kGil, Cause::kTransfer);

// Few samples fall into a shorter pause.
bool IsLong(const Segment& pause) { return pause.end - pause.start >= 1'000'000; }

// A segment for each sample in whose time the thread was queued for long enough to matter.
std::vector<Segment> FindCoreWaits(std::span<const analysis::Sample> samples) {
  constexpr double kLeastShare = 0.02;
  std::vector<Segment> waits;
  for (const analysis::Sample& sample : samples) {
    if (Ratio(sample.core_wait, sample.length()) >= kLeastShare)
      waits.push_back({.start = sample.start, .end = sample.end, .sample = &sample});
  }
  return waits;
}

// None for a trace that does not say when it recorded.
std::vector<Segment> FindUnrecorded(Reader& reader, uint32_t process) {
  const std::vector<Interval> coverage = reader.DeviceCoverage(process);
  if (reader.trace().processes()[process].coverage.empty() || coverage.empty()) return {};
  std::vector<Segment> gaps;
  gaps.reserve(coverage.size() + 1);
  int64_t from = -model::kMaxTime;
  for (const Interval& covered : coverage) {
    gaps.push_back({.start = std::exchange(from, covered.end), .end = covered.start});
  }
  gaps.push_back({.start = from, .end = model::kMaxTime});
  return gaps;
}

int64_t FirstWork(const store::Trace& trace, uint32_t process) {
  int64_t first = model::kMaxTime;
  for (const size_t block : trace.BlocksOf(process)) {
    if (trace.TrackOf(block).kind == model::TrackKind::kStream)
      first = std::min(first, trace.blocks()[block].from);
  }
  return first;
}

}  // namespace

Lane ThreadLane(const RankProfile& profile, const std::string& tid) {
  const store::Trace& trace = profile.reader->trace();
  std::vector<size_t> blocks = profile.reader->BlocksAround(profile.process, tid);
  std::erase_if(blocks, [&](size_t block) {
    return trace.TrackOf(block).kind != model::TrackKind::kThread ||
           trace.TrackOf(block).tid != tid;
  });
  return {profile.reader->trace(), blocks, [&profile](size_t block, std::vector<Segment>& out) {
            CutThread(profile, block, false, out);
          }};
}

Sweep::Sweep(const RankProfile& profile, const std::string& tid, Scope scope)
    : profile_(profile),
      sampler_(profile.reader->SamplesOf(profile.process), tid,
               tid == profile.tid ? profile.like_gaps : LikeGaps()),
      core_waits_(FindCoreWaits(sampler_.samples())) {
  Reader& reader = *profile.reader;
  const store::Trace& trace = reader.trace();
  const auto lane = [&](auto wants_track, auto cut, auto... arguments) {
    std::vector<size_t> blocks = scope == Scope::kThreadAlone
                                     ? reader.BlocksAround(profile.process, tid)
                                     : reader.BlocksOf(profile.process, wants_track);
    std::erase_if(blocks, [&](size_t block) { return !wants_track(trace.TrackOf(block)); });
    return Lane(trace, blocks,
                [&profile, cut, arguments...](size_t block, std::vector<Segment>& out) {
                  cut(profile, block, arguments..., out);
                });
  };
  std::set<std::string_view> backward_tids;
  for (const uint32_t track : reader.marks(profile.process).backward_tracks) {
    backward_tids.insert(trace.tracks()[track].tid);
  }
  const auto helps = [&](const model::Track& track) {
    return scope != Scope::kThread && scope != Scope::kThreadAlone && track.tid != tid &&
           (!profile.trains || backward_tids.contains(track.tid));
  };
  using T = const model::Track&;
  thread_ = ThreadLane(profile, tid);
  helpers_ =
      lane([&](T t) { return t.kind == model::TrackKind::kThread && helps(t); }, CutThread, true);
  pauses_ = lane(
      [&](T t) {
        // torch.profiler does not say which thread CUPTI held up.
        const model::Role role = model::RoleOfTrack(t);
        if (role == model::Role::kProfiler) return t.tid == tid || t.tid == "0" || helps(t);
        return role == model::Role::kGarbageCollection ||
               reader.marks(profile.process).has_gc_spans;
      },
      CutPauses);
  host_collectives_ = Lane(CutCollectives(profile, false));
  if (!profile.gpu) return;
  syncs_ =
      lane([&](T t) { return t.kind == model::TrackKind::kCalls && (t.tid == tid || helps(t)); },
           CutCalls);
  if (scope == Scope::kHost || scope == Scope::kThreadAlone) return;
  has_device_ = true;
  has_launches_ = reader.HasLaunches(profile.process);
  unrecorded_ = Lane(FindUnrecorded(reader, profile.process));
  device_ = lane([](T t) { return t.kind == model::TrackKind::kStream; }, CutStream);
  states_coverage_ = unrecorded_.Peek(-model::kMaxTime) != nullptr;
  first_work_ = FirstWork(trace, profile.process);
  device_collectives_ = Lane(CutCollectives(profile, true));
  // Past the collectives that are kept, their kernels have to stand for them.
  if (profile.has_more_collectives) device_collectives_ = {};
  unseen_on_device_ = profile.has_more_collectives ? 0 : AnyOf(Cause::kTransfer);
  device_.Watch({}, unseen_on_device_);
}

void Sweep::WatchDevice(Sink watcher) { device_.Watch(std::move(watcher), unseen_on_device_); }

void Sweep::Over(Interval interval, const Sink& sink) {
  idle_since_ = std::max(idle_since_, interval.start - kLaunchGap / 2);
  ForgetLeadFromBefore(std::exchange(last_interval_start_, interval.start));
  interval_ = interval;
  for (now_ = interval.start; now_ < interval.end; now_ = until_) {
    until_ = interval.end;
    Segment segment = has_device_ ? WithDevice(OnHost()) : OnHost();
    segment.is_call &= segment.start == now_;
    const bool is_hosts =
        IsIn(segment.cause, kOnACore) && !(has_device_ && segment.cause == Cause::kTransfer);
    const Segment* queued = is_hosts ? Current(core_waits_) : nullptr;
    segment.start = now_;
    segment.end = until_;
    // Just when it was queued is unknown, so all that ran in the sample's time gives up its share.
    if (queued != nullptr)
      segment.end -=
          Scaled(until_ - now_, Ratio(queued->sample->core_wait, queued->sample->length()));
    sink(segment);
    if (segment.end < until_)
      sink(
          {.start = segment.end, .end = until_, .cause = Cause::kCoreWait, .phase = segment.phase});
  }
}

// One long wait, as at start-up, is not why the GPU idles many steps later.
void Sweep::ForgetLeadFromBefore(int64_t time) {
  if (lead_lost_in_.start >= time) return;
  lead_ = last_sync_.start >= time ? std::min(lead_, waited_in_sync_) : 0;
  lead_lost_in_ = last_sync_;
}

const Segment* Sweep::Current(Lane& lane) {
  const Segment* segment = lane.Peek(now_);
  if (segment == nullptr) return nullptr;
  const bool has_begun = segment->start <= now_;
  until_ = std::min(until_, has_begun ? segment->end : segment->start);
  return has_begun ? segment : nullptr;
}

Segment Sweep::OnHost() {
  // A collection stops every thread's Python, whichever one runs it.
  if (const Segment* pause = Current(pauses_)) {
    if (IsLong(*pause)) last_pause_end_ = pause->end;
    return *pause;
  }
  const Segment* own = Current(thread_);
  Segment segment = own != nullptr ? *own : Segment{};
  Interval whole = interval_;
  if (own != nullptr) {
    whole = {std::max(whole.start, own->start), std::min(whole.end, own->end)};
    last_event_end_ = own->end;
  }
  if (segment.cause == Cause::kPython) {
    if (const Segment* helper = Current(helpers_)) {
      segment = *helper;
    } else if (const Segment* collective = Current(host_collectives_);
               collective != nullptr && segment.phase != Phase::kBackward) {
      // Waiting for gloo may leave no event, and show as time outside ops in an open collective.
      return *collective;
    } else {
      AddSample(segment, own != nullptr ? whole : UntilNextEvent());
    }
  } else if (segment.cause == Cause::kOp) {
    AddSample(segment, whole);
  } else if (segment.cause == Cause::kTransfer) {
    if (const Segment* collective = Current(host_collectives_)) return *collective;
  }
  const Segment* sync = Current(syncs_);
  if (sync != nullptr && segment.cause != Cause::kInput && segment.cause != Cause::kCompile) {
    // Outside ops, the line is that of the next op unless a sample gave it.
    if (segment.name == 0 && segment.sample == nullptr) segment.line = 0;
    segment.cause = Cause::kSync;
    segment.sample = nullptr;
    segment.start = sync->start;
    segment.is_call = true;
    if (segment.name == 0) segment.name = sync->name;
  }
  return segment;
}

// For a time at which the thread's lane has no segment.
Interval Sweep::UntilNextEvent() {
  const Segment* next = thread_.Peek(now_);
  return {std::max(interval_.start, last_event_end_),
          std::min(interval_.end, next != nullptr ? next->start : model::kMaxTime)};
}

void Sweep::AddSample(Segment& segment, Interval whole) {
  // A sample that fell into a pause says nothing of the time around it.
  whole.start = std::max(whole.start, std::min(last_pause_end_, now_));
  if (const Segment* pause = pauses_.Peek(now_); pause != nullptr && IsLong(*pause))
    whole.end = std::min(whole.end, pause->start);
  const bool is_op = segment.cause == Cause::kOp;
  const analysis::Sample* sample = is_op ? sampler_.FindInOp(whole, now_, until_)
                                         : sampler_.FindInGap(whole, segment.line, now_, until_);
  if (sample == nullptr) return;
  const Stacks& stacks = profile_.reader->stacks();
  const OpLines& ops = profile_.reader->marks(profile_.process).op_lines;
  // A module is imported once, so that sample stands for no later gap, however like its own.
  if (sample->end < whole.start && stacks[sample->stack].Imports()) return;
  // An op is outside itself only while it waits, or calls back into the user's Python.
  const bool is_callback = sample->holds_gil && stacks.LineOf(sample->stack) != segment.line;
  if (is_op && ((sample->is_running() && !is_callback) || stacks.IsModelWork(*sample, ops, false)))
    return;
  segment.sample = sample;
  segment.name = 0;
  segment.line = stacks.BlamedLineOf(sample->stack, ops);
  segment.cause = sample->wait == model::Wait::kGil ? Cause::kGil : Cause::kPython;
  // A flight recorder's step without ops has no span of a compilation.
  if (!is_op && stacks[sample->stack].Has(model::CodeRole::kCompile))
    segment.cause = Cause::kCompile;
  // A DataLoader starts and ends its workers outside the span of its wait.
  if ((stacks[sample->stack].roles_below_own & AnyOfCode(model::CodeRole::kLoaderWait)) != 0 &&
      segment.cause == Cause::kPython) {
    segment.cause = Cause::kInput;
    segment.phase = Phase::kData;
  }
}

Segment Sweep::WithDevice(Segment host) {
  const Segment* work = Current(device_);
  const Segment* busy = work != nullptr ? work : Current(device_collectives_);
  if (busy == nullptr) {
    const Segment* next = device_.Peek(now_);
    const Segment* collective = device_collectives_.Peek(now_);
    if (collective != nullptr && (next == nullptr || collective->start < next->start)) {
      next = collective;
    }
    if (!IsUnrecorded(next)) return WhileIdle(host, next);
    idle_since_ = until_;
    return {.cause = Cause::kUnrecorded};
  }
  is_after_gap_ = false;
  idle_since_ = until_;
  if (host.cause != Cause::kSync || IsIn(busy->cause, kWaitingForPeers)) return *busy;
  // A copy that the host waits for, as it must for a pageable one, could have run beside other
  // work.
  if (busy->cause == Cause::kCopy && busy->launch >= host.start) return host;
  if (std::exchange(last_sync_, host).start != host.start) waited_in_sync_ = 0;
  waited_in_sync_ += until_ - now_;
  if (waited_in_sync_ > lead_) {
    lead_ = waited_in_sync_;
    lead_lost_in_ = host;
  }
  return *busy;
}

bool Sweep::IsUnrecorded(const Segment* next) {
  if (Current(unrecorded_) != nullptr) {
    is_after_gap_ = true;
    return true;
  }
  // CUPTI does not see what was launched before it began, which the first work may queue behind.
  return next != nullptr && (is_after_gap_ || (states_coverage_ && next->start <= first_work_)) &&
         next->launch != -model::kMaxTime && next->start - next->launch > kLaunchGap;
}

Segment Sweep::WhileIdle(Segment host, const Segment* next) {
  // The first work that was recorded may have queued behind work from before.
  const bool is_held_up =
      next != nullptr && next->WasHeldUp() &&
      (next->submitted <= now_ ||
       (next->start <= first_work_ && next->submitted - now_ < next->start - next->submitted));
  if (next != nullptr && next->WasHeldUp() && !is_held_up)
    until_ = std::min(until_, next->submitted);
  if (is_held_up || (next != nullptr && (has_launches_ ? next->launch <= idle_since_
                                                       : next->start - idle_since_ < kQueuedGap))) {
    Segment queued = *next;
    queued.cause = Cause::kQueued;
    return queued;
  }
  if (host.cause != Cause::kPython && host.cause != Cause::kOp && host.cause != Cause::kLayout) {
    return host;
  }
  if (next == nullptr) return host;
  if (lead_ > 0) {
    until_ = std::min(until_, now_ + lead_);
    lead_ -= until_ - now_;
    Segment lost = lead_lost_in_;
    lost.phase = host.phase;
    return lost;
  }
  if (next->start - idle_since_ < kLaunchGap) host.cause = Cause::kLaunch;
  return host;
}

}  // namespace tracerd::job
