#include "trace/export/timeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/id_set.h"
#include "trace/analysis/placement.h"
#include "trace/correlate/correlator.h"
#include "trace/export/kineto_args.h"
#include "trace/export/lanes.h"
#include "trace/model/kineto_names.h"
#include "trace/store/event_sorter.h"

namespace tracerd::exporter {
namespace {

constexpr model::KindSet kInstants =
    model::SetOf(model::EventKind::kInstant, model::EventKind::kCounter, model::EventKind::kStep,
                 model::EventKind::kGap, model::EventKind::kMemory);
// A launch arrow has its correlation id if that is free. Other ids lie above these, and below 2^53,
// where JSON's readers lose digits.
constexpr uint64_t kFirstSpareArrow = uint64_t{1} << 50;
constexpr uint64_t kFirstBackwardArrow = uint64_t{1} << 51;

// A sorted item with this end is no event but an Arrow, and comes just before its launch call.
constexpr int64_t kArrowMark = INT64_MAX;
// A sorted event's `link` is the id of the arrow that ends at it, or 0, or this:
constexpr uint64_t kLaunchWithoutArrow = UINT64_MAX;

std::string_view CategoryOf(const model::Event& event, const model::Track& track) {
  if (track.kind == model::TrackKind::kOther) return track.category;
  if (event.kind == model::EventKind::kSample) return "sample";
  for (const model::kineto::Category& category : model::kineto::kCategories) {
    if (category.kind == event.kind) return category.name;
  }
  return "unknown";
}

// autograd's evaluate_function names the same forward op as the node inside it, which gets the
// arrow.
bool WrapsBackwardOp(const model::EventBlock& block, size_t row) {
  const model::Event& outer = block.events[row];
  if (!outer.Has(model::Event::kBackward)) return false;
  for (const model::Event& inner : std::span(block.events).subspan(row + 1)) {
    if (inner.start >= outer.end) break;
    if (inner.Has(model::Event::kBackward)) return inner.value == outer.value;
  }
  return false;
}

class Timeline {
 public:
  Timeline(std::span<store::Trace> traces, TimelineVisitor& visitor, const Progress& progress)
      : traces_(traces), visitor_(visitor), progress_(progress) {
    for (const store::Trace& trace : traces) total_ += 2 * trace.CountEvents();
  }

  absl::Status Run() {
    const std::vector<std::vector<analysis::Placement>> placements =
        analysis::PlaceProcesses(traces_);
    for (size_t i = 0; i < traces_.size(); ++i) RETURN_IF_ERROR(Collect(traces_[i], placements[i]));
    for (const bool is_host : {true, false}) {
      for (uint32_t row = 0; row < rows_.size(); ++row) {
        if (rows_[row].is_host == is_host) RETURN_IF_ERROR(Walk(row));
      }
    }
    return absl::OkStatus();
  }

 private:
  struct Source {
    const store::Trace* trace;
    const model::Track* track;
    analysis::Placement placement;
    uint32_t row;
    uint64_t process;  // counted over all traces
  };

  void Tick() {
    if (++done_ % 8192 == 0 && progress_) progress_(done_, total_);
  }

  uint32_t RowOf(const model::Track& track, const model::Process& process,
                 const analysis::Placement& placement) {
    const std::string pid = placement.PidOf(track);
    const bool is_sampled = track.kind == model::TrackKind::kSamples;
    const std::string tid = is_sampled ? "samples of " + track.tid : track.tid;
    const auto [known, is_new] = row_by_place_.try_emplace({pid, tid}, rows_.size());
    if (is_new) rows_.push_back({pid, tid, "", is_sampled ? tid : "", track.pid.empty()});
    TimelineRow& row = rows_[known->second];
    const std::string rank = process.rank ? fmt::format("(rank {})", *process.rank) : "";
    const auto with_rank = [&](const std::string& name) {
      return name + (name.empty() || rank.empty() ? "" : " ") + rank;
    };
    if (track.kind == model::TrackKind::kStream) row.process_name = with_rank("GPU " + track.pid);
    if (track.pid.empty())
      row.process_name =
          with_rank(process.worker.empty() ? process.command : process.worker + " worker");
    if (row.name.empty()) row.name = track.name;
    return known->second;
  }

  absl::Status Collect(store::Trace& trace, std::span<const analysis::Placement> placements) {
    first_source_ = sources_.size();
    for (const model::Track& track : trace.tracks()) {
      const analysis::Placement& placement = placements[track.process];
      const uint32_t row = RowOf(track, trace.processes()[track.process], placement);
      sources_.push_back({&trace, &track, placement, row, processes_ + track.process});
    }
    processes_ += trace.processes().size();
    correlate::Correlator correlator(trace);
    kineto::ArgsWriter args(trace, correlator);
    for (size_t block = 0; block < trace.blocks().size(); ++block) {
      RETURN_IF_ERROR(CollectBlock(trace, block, correlator, args));
    }
    return trace.status();
  }

  absl::Status CollectBlock(store::Trace& trace, size_t index, correlate::Correlator& correlator,
                            kineto::ArgsWriter& args_writer) {
    const model::EventBlock block = trace.ReadEvents(index);
    const uint32_t tag = first_source_ + block.track;
    const Source& source = sources_[tag];
    std::vector<model::Link> links;
    // Waits on a device, such as cuda_sync events, have a call too.
    if (source.track->kind == model::TrackKind::kStream ||
        source.track->kind == model::TrackKind::kOther) {
      links = trace.ReadLinks(index);
      correlator.Complete(block, links);
    }
    const bool wants_args = visitor_.WantsArgs();
    // As in torch.profiler's files, a call has its op's id. torch's validator pairs by that.
    if (source.track->kind == model::TrackKind::kCalls && wants_args && !trace.info().imported) {
      correlator.Complete(block, links);
      for (model::Link& link : links) link.flags &= ~model::Link::kHasLaunch;
    }
    if (wants_args) args_writer.BeginBlock(block);
    for (size_t i = 0; i < block.events.size(); ++i) {
      model::Event event = block.events[i];
      const model::Link link = links.empty() ? model::Link{} : links[i];
      const uint64_t correlation = source.placement.Correlation(event.value);
      const model::Args args = wants_args ? args_writer.Write(i, link, correlation) : model::Args();
      if (event.Has(model::Event::kContinues)) continue;
      event.link = WrapsBackwardOp(block, i) ? 0 : BackwardArrowTo(event, source, correlator);
      if (link.Has(model::Link::kHasLaunch)) {
        ASSIGN_OR_RETURN(event.link, AddLaunchArrow(event, link, correlation));
      }
      RETURN_IF_ERROR(sorter_.Add(source.row, {event, ++order_, tag}, args.coded()));
      Tick();
    }
    return absl::OkStatus();
  }

  static uint64_t BackwardArrowFrom(const model::Event& forward, const Source& source) {
    return kFirstBackwardArrow + (source.process << 34) + forward.id;
  }

  uint64_t BackwardArrowTo(const model::Event& op, const Source& source,
                           correlate::Correlator& correlator) {
    if (op.kind != model::EventKind::kOp || !op.Has(model::Event::kBackward)) return 0;
    const std::optional<model::Event> forward =
        correlator.ForwardOp(source.track->process, op.value);
    if (!forward || forward->start >= op.start) return 0;
    const uint64_t id = BackwardArrowFrom(*forward, source);
    return arrows_.Insert(id) ? id : 0;
  }

  absl::StatusOr<uint64_t> AddLaunchArrow(const model::Event& work, const model::Link& link,
                                          uint64_t correlation) {
    // The kernels of a graph share a correlation id.
    const bool is_free = correlation < kFirstSpareArrow && arrows_.Insert(correlation);
    const Arrow arrow{is_free ? correlation : next_spare_arrow_++,
                      true,
                      work.kind,
                      work.name,
                      work.end - work.start,
                      work.start >= link.launch_start};
    const uint32_t tag = first_source_ + link.launch_track;
    const model::Event mark{.start = link.launch_start, .end = kArrowMark, .value = work.value};
    RETURN_IF_ERROR(
        sorter_.Add(sources_[tag].row, {mark, ++order_, tag}, store::trd::BytesOf(arrow)));
    return arrow.is_drawn ? arrow.id : kLaunchWithoutArrow;
  }

  void FindArrowsOut(const model::Event& event, const Source& source) {
    out_.clear();
    if (event.IsForwardOp() && arrows_.Contains(BackwardArrowFrom(event, source))) {
      out_.push_back({.id = BackwardArrowFrom(event, source)});
    }
    if (!model::IsCall(event.kind)) return;
    std::erase_if(waiting_, [&](const std::pair<uint64_t, Arrow>& launch) {
      if (launch.first == event.value) out_.push_back(launch.second);
      return launch.first == event.value;
    });
  }

  absl::Status Walk(uint32_t row) {
    visitor_.BeginRow(rows_[row]);
    Lanes lanes(visitor_);
    waiting_.clear();
    const auto visit = [&](const store::EventSorter::Item& item, std::string_view text) {
      const model::Event& event = item.event;
      if (event.end == kArrowMark) {
        waiting_.emplace_back(event.value, store::trd::FromBytes<Arrow>(text).value_or(Arrow{}));
        return absl::OkStatus();
      }
      Tick();
      const Source& source = sources_[item.tag];
      FindArrowsOut(event, source);
      const Arrow in{.id = event.link, .is_launch = event.kind != model::EventKind::kOp};
      const bool has_arrow = in.id != 0 && in.id != kLaunchWithoutArrow;
      const bool is_instant = model::IsIn(event.kind, kInstants);
      const model::Args args(text);
      const model::Args extras = args.extras();
      const model::Value own = extras.Named("cat");
      const std::string_view category = own ? own.text() : CategoryOf(event, *source.track);
      return visitor_.Begin({*source.trace, *source.track, event, category, args.WithoutExtras(),
                             extras, is_instant, lanes.Place(event, is_instant), out_,
                             has_arrow ? &in : nullptr, in.is_launch && in.id != 0});
    };
    RETURN_IF_ERROR(sorter_.Drain({&row, 1}, visit));
    lanes.CloseAll();
    return absl::OkStatus();
  }

  std::span<store::Trace> traces_;
  TimelineVisitor& visitor_;
  const Progress& progress_;
  uint64_t done_ = 0;
  uint64_t total_ = 0;

  std::vector<TimelineRow> rows_;
  std::map<std::pair<std::string, std::string>, uint32_t> row_by_place_;
  std::vector<Source> sources_;  // one for each track
  uint32_t first_source_ = 0;    // of the trace being collected
  uint64_t processes_ = 0;
  store::EventSorter sorter_;
  uint64_t order_ = 0;
  IdSet arrows_;
  uint64_t next_spare_arrow_ = kFirstSpareArrow;

  std::vector<std::pair<uint64_t, Arrow>> waiting_;  // by correlation id, for their call
  std::vector<Arrow> out_;
};

}  // namespace

absl::Status WalkTimeline(std::span<store::Trace> traces, TimelineVisitor& visitor,
                          const Progress& progress) {
  return Timeline(traces, visitor, progress).Run();
}

}  // namespace tracerd::exporter
