#include "trace/job/segments.h"

#include "trace/job/reader.h"

namespace tracerd::job {
namespace {

// A shorter gap between two ops of one phase is the interpreter's part of that phase.
constexpr int64_t kDispatchGap = 1'000'000;

class ThreadCutter {
 public:
  ThreadCutter(const RankProfile& profile, const model::EventBlock& block,
               std::vector<Segment>& out)
      : profile_(profile),
        reader_(*profile.reader),
        out_(out),
        first_(out.size()),
        now_(block.from) {
    open_.push_back({.end = INT64_MAX, .track = block.track});
  }

  void Add(const model::Event& event) {
    const Role role = reader_.MeaningOf(event.name).role;
    const bool is_op = event.kind == model::EventKind::kOp;
    if (role == Role::kReshape) reshape_end_ = std::max(reshape_end_, event.end);
    const bool is_layout =
        role == Role::kContiguous || (role == Role::kClone && event.start < reshape_end_);
    const bool is_outermost = is_op && event.start >= op_end_;
    const bool is_section =
        role == Role::kLoader || role == Role::kOptimizer || role == Role::kCompile;
    if (!is_outermost && !is_layout && !is_section) return;
    if (role == Role::kProfilerStep || role == Role::kGloo || event.Has(model::Event::kAsync))
      return;

    Advance(event.start);
    Segment inner = open_.back();
    if (inner.cause == Cause::kInput || inner.cause == Cause::kCompile) return;
    inner.end = std::min(inner.end, event.end);
    inner.is_call = event.start >= now_;
    if (role == Role::kOptimizer) {
      inner.phase = Phase::kOptimizer;
      inner.is_call = false;
    } else if (is_section) {
      inner.cause = role == Role::kLoader ? Cause::kInput : Cause::kCompile;
      inner.phase = role == Role::kLoader ? Phase::kData : Phase::kOther;
      Name(inner, event);
    } else {
      inner.cause = is_layout ? Cause::kLayout : Cause::kOp;
      if (is_outermost) BeginOp(inner, event, role);
    }
    open_.push_back(inner);
  }

  void Advance(int64_t time) {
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

 private:
  void Name(Segment& segment, const model::Event& event) {
    segment.name = event.name;
    segment.line = reader_.LineOf(profile_.process, event);
  }

  void BeginOp(Segment& segment, const model::Event& op, Role role) {
    op_end_ = op.end;
    Name(segment, op);
    if (role == Role::kBackward || op.link != 0 || op.Has(model::Event::kBackward)) {
      segment.phase = Phase::kBackward;
    } else if (segment.phase != Phase::kOptimizer) {
      segment.phase = role == Role::kCollectiveCall ? Phase::kCommunication : Phase::kForward;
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
  int64_t op_end_ = -model::kMaxTime;
  int64_t reshape_end_ = -model::kMaxTime;
  Phase last_phase_ = Phase::kOther;
};

Phase PhaseOfWork(const RankProfile& profile, const model::Link& link) {
  Reader& reader = *profile.reader;
  if (!link.Has(model::Link::kHasOp)) return Phase::kOther;
  const std::vector<uint32_t>& backward = reader.marks(profile.process).backward_tracks;
  const bool is_on_backward_thread =
      std::find(backward.begin(), backward.end(), link.op_track) != backward.end() &&
      reader.trace().tracks()[link.op_track].tid != profile.tid;
  if (link.forward != 0 || is_on_backward_thread) return Phase::kBackward;
  const Role span = reader.MeaningOf(link.span_name).role;
  if (span == Role::kLoader) return Phase::kData;
  return span == Role::kOptimizer ? Phase::kOptimizer : Phase::kForward;
}

}  // namespace

void CutThread(const RankProfile& profile, size_t block, bool is_helper,
               std::vector<Segment>& out) {
  const model::EventBlock events = profile.reader->trace().ReadEvents(block);
  const auto first = static_cast<ptrdiff_t>(out.size());
  ThreadCutter cutter(profile, events, out);
  for (const model::Event& event : events.events) {
    if (model::IsHostSpan(event.kind)) cutter.Add(event);
  }
  cutter.Advance(events.to);
  if (!is_helper) return;
  const auto is_its_own = [&](const Segment& segment) {
    return profile.trains ? segment.phase != Phase::kBackward : segment.phase == Phase::kOther;
  };
  out.erase(std::remove_if(out.begin() + first, out.end(), is_its_own), out.end());
}

void CutStream(const RankProfile& profile, size_t block, std::vector<Segment>& out) {
  Reader& reader = *profile.reader;
  const model::EventBlock events = reader.trace().ReadEvents(block);
  const std::vector<model::Link> links = reader.LinksOf(block, events);
  const IdSet& layout_ops = reader.marks(profile.process).layout_ops;
  for (size_t i = 0; i < links.size(); ++i) {
    const model::Event& work = events.events[i];
    const model::Link& link = links[i];
    if (!model::IsDeviceWork(work.kind)) continue;
    const Meaning& meaning = reader.MeaningOf(work.name);
    const bool has_op = link.Has(model::Link::kHasOp);
    Segment& segment = out.emplace_back();
    segment.start = work.start;
    segment.end = work.end;
    if (link.Has(model::Link::kHasLaunch)) segment.launch = link.launch_start;
    segment.name = has_op && !meaning.is_communication_kernel ? link.op_name : work.name;
    segment.line = reader.LineOf(profile.process, {.link = link.forward, .stack = link.stack});
    segment.track = events.track;
    segment.phase = PhaseOfWork(profile, link);
    segment.is_call = true;
    if (work.kind != model::EventKind::kKernel) {
      segment.cause = Cause::kCopy;
    } else if (meaning.is_communication_kernel) {
      segment.cause = Cause::kTransfer;
    } else {
      const bool is_layout =
          meaning.is_layout_kernel || (has_op && layout_ops.Contains(link.op_id));
      segment.cause = is_layout ? Cause::kLayoutKernel : Cause::kKernel;
    }
  }
}

void CutCalls(const RankProfile& profile, size_t block, std::vector<Segment>& out) {
  Reader& reader = *profile.reader;
  const IdSet& pageable = reader.marks(profile.process).pageable_copies;
  const model::EventBlock events = reader.trace().ReadEvents(block);
  for (const model::Event& call : events.events) {
    const Role role = reader.MeaningOf(call.name).role;
    if (role != Role::kSyncCall && (role != Role::kCopyCall || !pageable.Contains(call.value))) {
      continue;
    }
    out.push_back({.start = call.start,
                   .end = call.end,
                   .name = call.name,
                   .track = events.track,
                   .cause = Cause::kSync});
  }
}

void CutPauses(const RankProfile& profile, size_t block, std::vector<Segment>& out) {
  Reader& reader = *profile.reader;
  const std::string& category = reader.TrackOf(block).category;
  const bool is_overhead = category == "overhead";
  const bool is_whole_track = is_overhead || category == model::kGarbageCollectionCategory;
  const model::EventBlock events = reader.trace().ReadEvents(block);
  for (const model::Event& event : events.events) {
    if (!is_whole_track && reader.MeaningOf(event.name).role != Role::kGarbageCollection) continue;
    if (event.Has(model::Event::kContinues)) continue;
    out.push_back({.start = event.start,
                   .end = event.end,
                   .name = is_overhead ? event.name : 0,
                   .line = reader.LineOf(event.stack),
                   .track = events.track,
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
