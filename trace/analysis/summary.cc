#include "trace/analysis/summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "trace/analysis/self_time.h"
#include "trace/correlate/correlator.h"

namespace tracerd {
namespace {

using RowsByName = std::map<std::pair<std::string, std::string>, Totals>;

const char* KindName(EventKind kind) {
  switch (kind) {
    case EventKind::kOp:
      return "op";
    case EventKind::kSpan:
      return "span";
    case EventKind::kKernel:
      return "kernel";
    case EventKind::kMemcpy:
      return "memcpy";
    default:
      return "memset";
  }
}

// For each stack, its innermost frame outside torch and the standard library.
std::vector<FrameId> UserFrames(const std::vector<Frame>& frames) {
  std::vector<FrameId> user(frames.size());
  for (FrameId id = 1; id < frames.size(); ++id) {
    user[id] = frames[id].is_library != 0 ? user[frames[id].caller] : id;
  }
  return user;
}

int64_t MedianInterval(std::vector<int64_t> times) {
  if (times.size() < 2) return 0;
  std::sort(times.begin(), times.end());
  for (size_t i = 0; i + 1 < times.size(); ++i) times[i] = times[i + 1] - times[i];
  times.pop_back();
  const auto middle = times.begin() + static_cast<ptrdiff_t>(times.size() / 2);
  std::nth_element(times.begin(), middle, times.end());
  return *middle;
}

// Adds one trace to a summary. It totals by id, and looks names up only at the end.
class Totaller {
 public:
  Totaller(Trace& trace, GroupBy group_by, Summary& summary)
      : trace_(trace),
        group_by_(group_by),
        summary_(summary),
        correlator_(trace),
        user_frames_(UserFrames(trace.frames())),
        by_frame_(trace.frames().size()),
        events_(trace.processes().size()),
        step_times_(trace.processes().size()) {}

  void AddBlock(size_t index) {
    const EventBlock block = trace_.ReadEvents(index);
    const Track& track = trace_.tracks()[block.track];
    CountEvents(block, track.process);
    if (track.kind == TrackKind::kThread && group_by_ != GroupBy::kKernel) {
      AddSpans(block, track.process);
    } else if (track.kind == TrackKind::kStream) {
      std::vector<Link> links = trace_.ReadLinks(index);
      correlator_.Complete(block, links);
      for (size_t i = 0; i < links.size(); ++i) AddWork(block.events[i], links[i], track.process);
    }
  }

  void Finish(RowsByName& rows) {
    const auto is_used = [](const Totals& t) {
      return t.count != 0 || t.device != 0 || t.self != 0;
    };
    for (size_t kind = 0; kind < kEventKinds; ++kind) {
      for (StringId name = 0; name < by_name_[kind].size(); ++name) {
        if (!is_used(by_name_[kind][name])) continue;
        rows[{trace_.strings()[name], KindName(static_cast<EventKind>(kind))}] +=
            by_name_[kind][name];
      }
    }
    summary_.unattributed += by_frame_[0];
    for (FrameId id = 1; id < by_frame_.size(); ++id) {
      if (!is_used(by_frame_[id])) continue;
      const Frame& frame = trace_.frames()[id];
      rows[{fmt::format("{}:{}", trace_.strings()[frame.file], frame.line), "line"}] +=
          by_frame_[id];
    }
    for (size_t i = 0; i < events_.size(); ++i) {
      summary_.processes.push_back({trace_.processes()[i], events_[i], step_times_[i].size(),
                                    MedianInterval(step_times_[i])});
      summary_.events += events_[i];
    }
    summary_.lost += trace_.CountLost();
  }

 private:
  void CountEvents(const EventBlock& block, uint32_t process) {
    for (const Event& event : block.events) {
      if (event.Has(Event::kContinues) || event.kind == EventKind::kGap) continue;
      ++events_[process];
      ++summary_.by_kind[static_cast<size_t>(std::min(event.kind, EventKind::kOther))];
      if (event.Has(Event::kUnfinished)) ++summary_.unfinished;
      if (event.kind == EventKind::kStep &&
          trace_.strings()[event.name] == trace_.processes()[process].step_rule) {
        step_times_[process].push_back(event.start);
      }
    }
  }

  void AddSpans(const EventBlock& block, uint32_t process) {
    const std::vector<Nesting> nesting = MeasureNesting(block);
    const bool by_line = group_by_ == GroupBy::kLine;
    for (size_t i = 0; i < nesting.size(); ++i) {
      const Event& span = block.events[i];
      if (!IsHostSpan(span.kind) || (by_line && span.kind != EventKind::kOp)) continue;
      Totals& totals =
          by_line ? ForLine(process, span.stack, span.link) : ForName(span.kind, span.name);
      totals.self += nesting[i].self;
      if (span.Has(Event::kContinues) || (by_line && nesting[i].is_inside_op)) continue;
      ++totals.count;
      totals.total += span.end - span.start;
    }
  }

  void AddWork(const Event& work, const Link& link, uint32_t process) {
    if (!IsDeviceWork(work.kind)) return;
    const int64_t time = work.end - work.start;
    DeviceSummary& device = summary_.device;
    ++device.events;
    device.time += time;
    if (work.kind == EventKind::kKernel) device.kernel_time += time;
    if (link.Has(Link::kHasLaunch)) ++device.with_launch;
    if (link.Has(Link::kHasOp)) {
      ++device.with_op;
    } else if (link.Has(Link::kHasSpan)) {
      ++device.with_span;
    }

    if (group_by_ == GroupBy::kKernel) {
      ForName(work.kind, work.name) += {1, time, time, time};
    } else if (!link.Has(Link::kHasOp)) {
      summary_.unattributed.device += time;
    } else if (group_by_ == GroupBy::kOp) {
      ForName(EventKind::kOp, link.op_name).device += time;
    } else {
      ForLine(process, link.stack, link.forward).device += time;
    }
  }

  Totals& ForName(EventKind kind, StringId name) {
    std::vector<Totals>& totals = by_name_[static_cast<size_t>(kind)];
    if (totals.empty()) totals.resize(trace_.strings().size());
    return totals[name];
  }

  // Backward work belongs to the line that ran the forward op, not to the call of backward().
  Totals& ForLine(uint32_t process, FrameId stack, uint64_t forward) {
    if (forward == 0) return by_frame_[user_frames_[stack]];
    if (std::pair(process, forward) != last_forward_) {
      last_forward_ = {process, forward};
      last_forward_stack_ = correlator_.ForwardStack(process, forward);
    }
    return by_frame_[user_frames_[last_forward_stack_ != 0 ? last_forward_stack_ : stack]];
  }

  Trace& trace_;
  GroupBy group_by_;
  Summary& summary_;
  Correlator correlator_;
  std::vector<FrameId> user_frames_;
  std::array<std::vector<Totals>, kEventKinds> by_name_;
  std::vector<Totals> by_frame_;
  std::vector<uint64_t> events_;
  std::vector<std::vector<int64_t>> step_times_;
  std::pair<uint32_t, uint64_t> last_forward_;
  FrameId last_forward_stack_ = 0;
};

}  // namespace

Totals& Totals::operator+=(const Totals& other) {
  count += other.count;
  total += other.total;
  self += other.self;
  device += other.device;
  return *this;
}

absl::StatusOr<Summary> Summarize(std::span<Trace> traces, GroupBy group_by,
                                  const Progress& progress) {
  uint64_t blocks = 0;
  for (const Trace& trace : traces) blocks += trace.blocks().size();
  uint64_t done = 0;
  Summary summary;
  RowsByName rows;
  for (Trace& trace : traces) {
    Totaller totaller(trace, group_by, summary);
    for (size_t block = 0; block < trace.blocks().size(); ++block) {
      totaller.AddBlock(block);
      if (progress) progress(++done, blocks);
    }
    RETURN_IF_ERROR(trace.status());
    totaller.Finish(rows);
  }
  for (const auto& [key, totals] : rows) summary.rows.push_back({key.first, key.second, totals});
  std::stable_sort(summary.rows.begin(), summary.rows.end(), [](const auto& a, const auto& b) {
    return a.totals.self + a.totals.device > b.totals.self + b.totals.device;
  });
  return summary;
}

}  // namespace tracerd
