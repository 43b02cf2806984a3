#include "trace/analysis/tree.h"

#include <algorithm>
#include <optional>
#include <set>

#include "trace/analysis/grouping.h"
#include "trace/analysis/serving/task_events.h"
#include "trace/analysis/thread_events.h"

namespace tracerd::analysis {
namespace {

constexpr model::KindSet kDeviceWork =
    model::SetOf(model::EventKind::kKernel, model::EventKind::kMemcpy, model::EventKind::kMemset);

class ProcessWalker {
 public:
  ProcessWalker(store::Trace& trace, uint32_t process, const TreeFilter& filter,
                correlate::Correlator& correlator, OriginFinder& origins, TreeVisitor& visitor)
      : trace_(trace), process_(process), filter_(filter), origins_(origins), visitor_(visitor) {
    if ((filter.kinds & kDeviceWork) != 0) FindDeviceWork(correlator);
    if (filter.tid.empty() && HasServingEvents(trace, process)) tasks_.emplace(trace, process);
  }

  bool WalkThread(uint32_t track) {
    unannounced_ = &trace_.tracks()[track];
    open_ = {{.end = INT64_MAX, .is_matched = filter_.match.empty()}};
    const auto add = [&](const model::Event& event, std::string_view args) {
      return (tasks_ && tasks_->Take(trace_.tracks()[track].tid, event, args)) || Add(event, args);
    };
    return ForEachThreadEvent(trace_, track, add) && PlaceHeldSpan();
  }

  // Call after the threads, whose events they take.
  bool WalkTasks() {
    if (!tasks_) return true;
    is_in_task_ = true;
    for (const auto& [track, roots] : tasks_->Finish()) {
      unannounced_ = &trace_.tracks()[track];
      open_ = {{.end = INT64_MAX, .is_matched = filter_.match.empty()}};
      if (!std::ranges::all_of(roots, [&](const auto& root) { return PlaceTask(root); }))
        return false;
    }
    return true;
  }

 private:
  struct Open {
    int64_t end = 0;
    size_t depth = 0;  // of its children
    bool is_matched = false;
    bool is_hidden = false;  // with its children
    uint64_t forward = 0;
    model::FrameId line = 0;
  };

  struct HeldSpan {
    model::Event span;
    std::string args;
    int64_t until;
  };

  void FindDeviceWork(correlate::Correlator& correlator) {
    for (size_t index = 0; index < trace_.blocks().size(); ++index) {
      const model::Track& track = trace_.tracks()[trace_.blocks()[index].track];
      if (track.process != process_ || track.kind != model::TrackKind::kStream) continue;
      const model::EventBlock block = trace_.ReadEvents(index);
      std::vector<model::Link> links = trace_.ReadLinks(index);
      correlator.Complete(block, links);
      for (size_t i = 0; i < links.size(); ++i) {
        if (!links[i].Has(model::Link::kHasOp)) continue;
        const model::Event& work = block.events[i];
        work_by_op_[links[i].op_id].emplace_back(work,
                                                 &*work_args_.insert(block.args[work.args]).first);
      }
    }
  }

  // A user span begins inside Python calls, such as __enter__, that end before it does. It is held
  // back until they have made their last calls, and then follows them.
  bool Add(const model::Event& event, std::string_view args) {
    if (held_ && model::IsPythonCall(event.kind) && event.end <= held_->until)
      return Place(event, args);
    if (!PlaceHeldSpan()) return false;
    const auto outlasted = std::find_if(open_.begin(), open_.end(),
                                        [&](const Open& outer) { return outer.end < event.end; });
    if (event.kind != model::EventKind::kSpan || event.Has(model::Event::kAsync) ||
        outlasted == open_.end()) {
      return Place(event, args);
    }
    held_ = {event, std::string(args), outlasted->end};
    return true;
  }

  bool PlaceHeldSpan() {
    const std::optional<HeldSpan> held = std::exchange(held_, std::nullopt);
    return !held || Place(held->span, held->args);
  }

  // A task hangs under the span that was open when it was made, however long it lasts.
  bool PlaceTask(const TaskEvents::Item& task) {  // NOLINT(misc-no-recursion): kMaxDepth bounds it
    if (!PlaceHeldSpan()) return false;
    while (open_.back().end < task.event.start) open_.pop_back();
    Open inner = open_.back();
    inner.end = INT64_MAX;
    if (!Show(task.event, "", inner, task.task)) return false;
    const std::vector<Open> outer = std::exchange(open_, {inner});
    for (const TaskEvents::Item& item : tasks_->ItemsOf(task.task)) {
      if (!(item.task != kNoIndex ? PlaceTask(item) : Add(item.event, item.args))) return false;
    }
    const bool goes_on = PlaceHeldSpan();
    open_ = outer;
    return goes_on;
  }

  bool Place(const model::Event& event, std::string_view args) {
    // Within one task, spans nest across its awaits.
    const bool is_async =
        event.Has(model::Event::kAsync) && !(is_in_task_ && event.kind == model::EventKind::kSpan);
    while (!is_async && open_.back().end < event.end) open_.pop_back();
    Open inner = is_async ? open_.front() : open_.back();
    inner.end = event.end;
    if (event.kind == model::EventKind::kOp) inner.forward = event.link;
    if (!Show(event, args, inner)) return false;
    const bool is_request = is_in_task_ && event.kind == model::EventKind::kOther;
    if ((model::IsThreadSpan(event.kind) || is_request) && !is_async) open_.push_back(inner);

    const auto launched = work_by_op_.find(event.kind == model::EventKind::kOp ? event.id : 0);
    if (launched == work_by_op_.end()) return true;
    std::sort(launched->second.begin(), launched->second.end(),
              [](const auto& a, const auto& b) { return a.first.start < b.first.start; });
    return std::all_of(launched->second.begin(), launched->second.end(), [&](const auto& work) {
      Open under_op = inner;
      return Show(work.first, *work.second, under_op);
    });
  }

  bool Matches(const model::Event& event) const {
    const auto holds = [&](model::StringId text) {
      return trace_.strings()[text].find(filter_.match) != std::string::npos;
    };
    return holds(event.name) ||
           (event.kind == model::EventKind::kModule && holds(trace_.modules()[event.module].path));
  }

  // Updates `place` for the event's children.
  bool Show(const model::Event& event, std::string_view args, Open& place,
            uint32_t task = kNoIndex) {
    place.is_matched =
        place.is_matched || Matches(event) ||
        (event.kind == model::EventKind::kOther &&
         model::Args(args).Named("path").text().find(filter_.match) != std::string::npos);
    if (!place.is_matched || place.is_hidden || !model::IsIn(event.kind, filter_.kinds))
      return true;
    place.is_hidden = place.depth >= filter_.levels;
    if (place.is_hidden || event.end - event.start < filter_.min_duration) return true;

    TreeNode node{place.depth++, event, args, "", ""};
    if (task != kNoIndex) node.task = task + 1;
    if (model::IsHostSpan(event.kind) || event.kind == model::EventKind::kMemory) {
      const OpOrigin origin = origins_.Find(
          process_, {.link = place.forward, .stack = event.stack, .module = event.module});
      node.line = origins_.LineName(origin.line);
      node.module = origins_.ModuleName(origin.module, origin.module_base);
      node.node = origin.node;
      node.is_new_line = origin.line != 0 && std::exchange(place.line, origin.line) != origin.line;
    } else if (event.kind == model::EventKind::kModule) {
      node.module = origins_.ModuleName(event.module, 0);
    }
    if (unannounced_ != nullptr)
      visitor_.BeginThread(trace_, *std::exchange(unannounced_, nullptr));
    return visitor_.Visit(trace_, node);
  }

  store::Trace& trace_;
  uint32_t process_;
  const TreeFilter& filter_;
  OriginFinder& origins_;
  TreeVisitor& visitor_;
  std::set<std::string> work_args_;
  absl::flat_hash_map<uint64_t, std::vector<std::pair<model::Event, const std::string*>>>
      work_by_op_;
  const model::Track* unannounced_ = nullptr;
  std::vector<Open> open_;
  std::optional<HeldSpan> held_;
  std::optional<TaskEvents> tasks_;
  bool is_in_task_ = false;
};

}  // namespace

bool WalkTree(store::Trace& trace, const TreeFilter& filter, TreeVisitor& visitor) {
  correlate::Correlator correlator(trace);
  OriginFinder origins(trace, correlator);
  for (uint32_t index = 0; index < trace.processes().size(); ++index) {
    ProcessWalker walker(trace, index, filter, correlator, origins, visitor);
    for (uint32_t id = 0; id < trace.tracks().size(); ++id) {
      const model::Track& track = trace.tracks()[id];
      // A probe's counters are shown only to one who names their track.
      const bool is_shown = track.kind == model::TrackKind::kThread ||
                            (track.kind == model::TrackKind::kCounters && !filter.tid.empty());
      const bool is_wanted =
          track.process == index && is_shown && (filter.tid.empty() || filter.tid == track.tid);
      if (is_wanted && !walker.WalkThread(id)) return false;
    }
    if (!walker.WalkTasks()) return false;
  }
  return true;
}

}  // namespace tracerd::analysis
