#include "trace/export/stack_profile.h"

#include <algorithm>
#include <tuple>

#include "trace/export/timeline.h"

namespace tracerd::exporter {
namespace {

class Profiler final : public TimelineVisitor {
 public:
  StackProfile Take() { return std::move(profile_); }

  bool WantsArgs() const override { return false; }
  void BeginRow(const TimelineRow& /*row*/) override { open_.clear(); }

  absl::Status Begin(const Slice& slice) override {
    const model::Event& event = slice.event;
    trace_ = &slice.trace;
    rank_ = trace_->processes()[slice.track.process].rank;
    // What takes no time, just as an op ends, is still inside that op.
    while (!open_.empty() && open_.back().end <= event.start &&
           !(open_.back().is_op && open_.back().end == event.end)) {
      open_.pop_back();
    }
    const Open outer = open_.empty() ? Open{} : open_.back();
    if (event.kind == model::EventKind::kMemory && event.bytes() > 0) {
      const uint32_t node = outer.node != 0 ? outer.node : Child(0, "(no op)");
      profile_.nodes[node][Weight::kAllocated] += event.bytes();
    } else if (event.kind == model::EventKind::kSample) {
      const uint32_t node = AddFrames(Child(0, trace_->strings()[event.name]), 0, event.stack);
      profile_.nodes[node][Weight::kSamples] += static_cast<int64_t>(event.value);
    } else if (model::IsDeviceWork(event.kind) && !slice.has_launch) {
      AddWork(Child(0, "(launch not recorded)"), event.name, event.end - event.start);
    } else if ((model::IsThreadSpan(event.kind) && !event.Has(model::Event::kAsync)) ||
               model::IsCall(event.kind)) {
      AddSpan(slice, outer);
    }
    return absl::OkStatus();
  }

 private:
  struct Open {
    int64_t end = INT64_MAX;
    uint32_t node = 0;
    model::FrameId stack = 0;  // the frames that the node's path has
    bool has_calls = false;    // of Python functions, which say more than an op's stack
    bool is_op = false;
  };

  void AddSpan(const Slice& slice, const Open& outer) {
    const model::Event& event = slice.event;
    // A user span begins inside a Python call that ends before it does, and so has no place.
    if (event.kind == model::EventKind::kSpan && outer.has_calls && event.end > outer.end) return;
    Open inner = outer;
    inner.end = std::min(event.end, outer.end);
    inner.is_op = event.kind == model::EventKind::kOp;
    inner.has_calls |= event.kind == model::EventKind::kPython;
    if (inner.is_op && event.stack != 0 && !outer.has_calls) {
      inner.node = AddFrames(outer.node, outer.stack, event.stack);
      inner.stack = event.stack;
    }
    inner.node = Child(inner.node, trace_->strings()[event.name]);
    profile_.nodes[outer.node][Weight::kCpu] -= inner.end - event.start;
    profile_.nodes[inner.node][Weight::kCpu] += inner.end - event.start;
    ++profile_.nodes[inner.node][Weight::kCalls];
    open_.push_back(inner);
    for (const Arrow& arrow : slice.arrows_out) {
      if (model::IsDeviceWork(arrow.work_kind))
        AddWork(inner.node, arrow.work_name, arrow.work_time);
    }
  }

  void AddWork(uint32_t parent, model::StringId name, int64_t time) {
    StackProfile::Node& node = profile_.nodes[Child(parent, trace_->strings()[name])];
    node[Weight::kGpu] += time;
    ++node[Weight::kCalls];
  }

  // Adds the frames of `stack` that `known` lacks.
  uint32_t AddFrames(uint32_t parent, model::FrameId known, model::FrameId stack) {
    const auto [cached, is_new] =
        stacks_.try_emplace({trace_, rank_, parent, known, stack}, parent);
    if (!is_new) return cached->second;
    std::vector<const model::Frame*> missing;
    while (stack != known) {
      if (stack > known) missing.push_back(&trace_->frames()[stack]);
      model::FrameId& inner = stack > known ? stack : known;
      inner = trace_->frames()[inner].caller;
    }
    for (auto frame = missing.rbegin(); frame != missing.rend(); ++frame) {
      const auto& [caller, file, function, line, role] = **frame;
      if (role == model::FrameRole::kNode) continue;
      parent = Child(parent, trace_->strings()[function], trace_->strings()[file], line);
    }
    return cached->second = parent;
  }

  // The text must outlive us.
  uint32_t Child(uint32_t parent, std::string_view name, std::string_view file = {},
                 uint32_t line = 0) {
    if (depths_[parent] == kMaxStackDepth) {
      parent = FindOrAdd(parent, kFramesLeftOut, {}, 0);
      profile_.has_cut_stacks = true;
    } else if (depths_[parent] > kMaxStackDepth) {
      parent = profile_.nodes[parent].parent;
    }
    return FindOrAdd(parent, name, file, line);
  }

  uint32_t FindOrAdd(uint32_t parent, std::string_view name, std::string_view file, uint32_t line) {
    const auto [location, is_new_location] =
        locations_.try_emplace({name, file, line}, locations_.size());
    if (is_new_location) profile_.locations.push_back({std::string(name), std::string(file), line});
    const auto [node, is_new] =
        nodes_.try_emplace({parent, location->second, rank_}, profile_.nodes.size());
    if (is_new) {
      profile_.nodes.push_back({parent, location->second, rank_});
      depths_.push_back(depths_[parent] + 1);
    }
    return node->second;
  }

  using Rank = std::optional<int32_t>;

  StackProfile profile_;
  std::vector<uint32_t> depths_ = {0};  // of each node
  absl::flat_hash_map<std::tuple<std::string_view, std::string_view, uint32_t>, uint32_t>
      locations_;
  absl::flat_hash_map<std::tuple<uint32_t, uint32_t, Rank>, uint32_t> nodes_;
  absl::flat_hash_map<
      std::tuple<const store::Trace*, Rank, uint32_t, model::FrameId, model::FrameId>, uint32_t>
      stacks_;
  std::vector<Open> open_;
  const store::Trace* trace_ = nullptr;
  Rank rank_;
};

}  // namespace

absl::StatusOr<StackProfile> ProfileStacks(std::span<store::Trace> traces,
                                           const Progress& progress) {
  Profiler profiler;
  RETURN_IF_ERROR(WalkTimeline(traces, profiler, progress));
  return profiler.Take();
}

}  // namespace tracerd::exporter
