#include "trace/job/segments.h"

#include "trace/analysis/intervals.h"
#include "trace/job/reader.h"
#include "trace/job/updates.h"
#include "trace/store/read_ahead.h"

namespace tracerd::job {
namespace {

// A shorter gap between two ops of one phase is the interpreter's part of that phase.
constexpr int64_t kDispatchGap = 1'000'000;

std::span<const Interval> UpdatesOf(const RankProfile& profile, uint32_t track) {
  const auto found = profile.updates.find(profile.reader->trace().tracks()[track].tid);
  return found != profile.updates.end() ? found->second : std::span<const Interval>();
}

class ThreadCutter {
 public:
  ThreadCutter(const RankProfile& profile, const model::EventBlock& block,
               std::vector<Segment>& out)
      : profile_(profile),
        reader_(*profile.reader),
        out_(out),
        first_(out.size()),
        now_(block.from),
        waits_on_host_(!profile.collectives.empty() && !profile.collectives.front().is_kernel),
        updates_(UpdatesOf(profile, block.track)) {
    open_.push_back({.end = INT64_MAX, .track = block.track});
    updates_ = {std::ranges::upper_bound(updates_, now_, {}, &Interval::end), updates_.end()};
  }

  void Add(const model::Event& event) {
    const model::Role role = reader_.trace().MeaningOf(event).role;
    const bool is_layout = layouts_.IsLayout(event, role);
    const bool is_work = event.kind == model::EventKind::kOp || role == model::Role::kBackward;
    const bool is_outermost = is_work && event.start >= op_end_;
    const std::optional<Section> section = SectionOf(role);
    if ((!is_outermost && !is_layout && !section) || event.Has(model::Event::kAsync)) return;
    if (role == model::Role::kStep || role == model::Role::kCollective ||
        role == model::Role::kOptimizer || role == model::Role::kZeroGrad) {
      return;
    }

    Advance(event.start);
    Segment inner = open_.back();
    if (IsIn(inner.cause, AnyOf(Cause::kInput, Cause::kCompile, Cause::kTransfer))) return;
    inner.end = std::min(inner.end, event.end);
    inner.is_call = event.start >= now_;
    if (section) {
      std::tie(inner.cause, inner.phase) = *section;
      Name(inner, event);
    } else {
      inner.cause = is_layout ? Cause::kLayout : Cause::kOp;
      if (is_outermost) BeginOp(inner, event, role);
    }
    open_.push_back(inner);
  }

  void Advance(int64_t time) {
    for (; !updates_.empty() && updates_.front().start <= time; updates_ = updates_.subspan(1)) {
      Close(updates_.front().start);
      Segment update = open_.back();
      if (update.cause == Cause::kInput || update.cause == Cause::kCompile) continue;
      update.end = std::min(update.end, updates_.front().end);
      update.phase = Phase::kOptimizer;
      update.is_call = false;
      open_.push_back(update);
    }
    Close(time);
  }

 private:
  // A stretch that counts as one thing, whatever ops are inside it.
  using Section = std::pair<Cause, Phase>;

  std::optional<Section> SectionOf(model::Role role) const {
    if (role == model::Role::kLoaderWait) return Section(Cause::kInput, Phase::kData);
    if (role == model::Role::kCompile) return Section(Cause::kCompile, Phase::kOther);
    // On a GPU, only a stream waits.
    if (role == model::Role::kCollectiveWait && waits_on_host_)
      return Section(Cause::kTransfer, Phase::kCommunication);
    return std::nullopt;
  }

  void Close(int64_t time) {
    for (;; open_.pop_back()) {
      Segment& top = open_.back();
      if (const int64_t until = std::min(top.end, time); until > now_) {
        Segment& segment = out_.emplace_back(top);
        segment.start = now_;
        segment.end = now_ = until;
        top.is_call = false;
      }
      if (top.end > time) return;
    }
  }

  void Name(Segment& segment, const model::Event& event) {
    segment.name = event.name;
    segment.line = reader_.LineOf(profile_.process, event);
  }

  void BeginOp(Segment& segment, const model::Event& op, model::Role role) {
    op_end_ = op.end;
    Name(segment, op);
    if (IsBackward(op, role)) {
      segment.phase = Phase::kBackward;
    } else if (segment.phase != Phase::kOptimizer) {
      segment.phase = role == model::Role::kCollectiveCall || role == model::Role::kCollectiveWait
                          ? Phase::kCommunication
                          : Phase::kForward;
    }
    if (out_.size() > first_ && out_.back().cause == Cause::kPython) {
      Segment& gap = out_.back();
      gap.line = segment.line;
      const bool is_short = gap.end - gap.start < kDispatchGap;
      if (gap.phase == Phase::kOther && is_short && segment.phase == last_phase_) {
        gap.phase = segment.phase;
      }
    }
    last_phase_ = segment.phase;
  }

  const RankProfile& profile_;
  Reader& reader_;
  std::vector<Segment>& out_;
  size_t first_;
  std::vector<Segment> open_;
  int64_t now_;
  bool waits_on_host_;
  std::span<const Interval> updates_;  // that have not begun
  int64_t op_end_ = -model::kMaxTime;
  LayoutFinder layouts_;
  Phase last_phase_ = Phase::kOther;
};

}  // namespace

Phase PhaseOfWork(const RankProfile& profile, const model::Event& work, const model::Link& link) {
  Reader& reader = *profile.reader;
  if (!link.Has(model::Link::kHasOp)) return Phase::kOther;
  const std::vector<uint32_t>& backward = reader.marks(profile.process).backward_tracks;
  const bool is_on_backward_thread =
      std::find(backward.begin(), backward.end(), link.op_track) != backward.end() &&
      reader.trace().tracks()[link.op_track].tid != profile.tid;
  if (link.forward != 0 || is_on_backward_thread) return Phase::kBackward;
  const model::Meaning span = reader.trace().MeaningOfSpan(link.span_name);
  if (span.role == model::Role::kLoaderWait) return Phase::kData;
  const std::span<const Interval> updates = UpdatesOf(profile, link.launch_track);
  // A CUDA graph replays an optimizer's kernels while no optimizer runs.
  const bool is_replayed =
      work.link != 0 && span.Is(model::Role::kOptimizer, model::Role::kZeroGrad);
  return is_replayed || analysis::IntervalAt(updates, link.launch_start) != nullptr
             ? Phase::kOptimizer
             : Phase::kForward;
}

void CutThread(const RankProfile& profile, size_t block, bool is_helper,
               std::vector<Segment>& out) {
  const store::SharedBlock events = store::ReadShared(profile.reader->trace(), block);
  const auto first = static_cast<ptrdiff_t>(out.size());
  ThreadCutter cutter(profile, *events, out);
  for (const model::Event& event : events->events) {
    if (model::IsHostSpan(event.kind)) cutter.Add(event);
  }
  cutter.Advance(events->to);
  if (!is_helper) return;
  const auto is_its_own = [&](const Segment& segment) {
    return profile.trains ? segment.phase != Phase::kBackward : segment.phase == Phase::kOther;
  };
  out.erase(std::remove_if(out.begin() + first, out.end(), is_its_own), out.end());
}

void CutStream(const RankProfile& profile, size_t block, std::vector<Segment>& out) {
  Reader& reader = *profile.reader;
  const store::SharedBlock events = store::ReadShared(reader.trace(), block);
  const std::vector<model::Link> links = reader.LinksOf(block, *events);
  const auto& long_calls = reader.marks(profile.process).long_calls;
  const IdSet& layout_ops = reader.marks(profile.process).layout_ops;
  for (size_t i = 0; i < links.size(); ++i) {
    const model::Event& work = events->events[i];
    const model::Link& link = links[i];
    if (!model::IsDeviceWork(work.kind)) continue;
    const model::Role role = reader.trace().MeaningOf(work).role;
    const bool has_op = link.Has(model::Link::kHasOp);
    Segment& segment = out.emplace_back();
    segment.start = work.start;
    segment.end = work.end;
    if (link.Has(model::Link::kHasLaunch)) {
      const auto long_call = long_calls.find(work.value);
      segment.launch = link.launch_start;
      segment.submitted = long_call != long_calls.end() ? long_call->second : link.launch_start;
    }
    segment.name = has_op && role != model::Role::kCollective ? link.op_name : work.name;
    segment.line = reader.LineOf(profile.process, {.link = link.forward, .stack = link.stack});
    segment.track = events->track;
    segment.phase = PhaseOfWork(profile, work, link);
    segment.is_call = true;
    segment.is_replayed = work.link != 0;
    if (work.kind != model::EventKind::kKernel) {
      segment.cause = Cause::kCopy;
    } else if (role == model::Role::kCollective) {
      segment.cause = Cause::kTransfer;
    } else {
      const bool is_layout =
          role == model::Role::kLayout || (has_op && layout_ops.Contains(link.op_id));
      segment.cause = is_layout ? Cause::kLayoutKernel : Cause::kKernel;
    }
  }
}

void CutCalls(const RankProfile& profile, size_t block, std::vector<Segment>& out) {
  Reader& reader = *profile.reader;
  const IdSet& pageable = reader.marks(profile.process).pageable_copies;
  const store::SharedBlock events = store::ReadShared(reader.trace(), block);
  for (const model::Event& call : events->events) {
    const model::Meaning meaning = reader.trace().MeaningOf(call);
    const bool is_blocking_copy =
        meaning.role == model::Role::kCopy &&
        (meaning.Has(model::Meaning::kBlocking) || pageable.Contains(call.value));
    if (meaning.role != model::Role::kSynchronize && !is_blocking_copy) continue;
    out.push_back({.start = call.start,
                   .end = call.end,
                   .name = call.name,
                   .track = events->track,
                   .cause = Cause::kSync});
  }
}

void CutPauses(const RankProfile& profile, size_t block, std::vector<Segment>& out) {
  Reader& reader = *profile.reader;
  const model::Role of_track = model::RoleOfTrack(reader.trace().TrackOf(block));
  const bool is_overhead = of_track == model::Role::kProfiler;
  const bool is_whole_track = is_overhead || of_track == model::Role::kGarbageCollection;
  const store::SharedBlock events = store::ReadShared(reader.trace(), block);
  for (const model::Event& event : events->events) {
    if (!is_whole_track && reader.trace().MeaningOf(event).role != model::Role::kGarbageCollection)
      continue;
    if (event.Has(model::Event::kContinues)) continue;
    out.push_back({.start = event.start,
                   .end = event.end,
                   .name = is_overhead ? event.name : 0,
                   .line = reader.LineOf(event.stack),
                   .track = events->track,
                   .cause = is_overhead ? Cause::kProfiler : Cause::kGarbageCollection,
                   .is_call = true});
  }
}

std::vector<Segment> CutCollectives(const RankProfile& profile, bool on_gpu) {
  std::vector<Segment> segments;
  for (const Collective& collective : profile.collectives) {
    if (collective.is_kernel != on_gpu) continue;
    Segment segment{.start = collective.start,
                    .end = collective.start + collective.wait,
                    .launch = collective.called,
                    .name = collective.name,
                    .line = collective.line,
                    .cause = collective.is_first ? Cause::kStartSkew : Cause::kPeerWait,
                    .phase = Phase::kCommunication};
    if (collective.wait > 0) segments.push_back(segment);
    segment.start = std::exchange(segment.end, collective.end);
    segment.cause = Cause::kTransfer;
    segment.is_call = true;
    segments.push_back(segment);
  }
  return segments;
}

}  // namespace tracerd::job
