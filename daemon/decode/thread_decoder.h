// One thread's part of a recording while it is decoded.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "daemon/decode/decode_context.h"
#include "trace/model/args.h"
#include "trace/model/thread_timeline.h"

namespace tracerd::decode {

class ThreadDecoder : public model::ThreadTimeline {
 public:
  ThreadDecoder(DecodeContext& context, uint32_t tid, const std::string& name)
      : model::ThreadTimeline(context.trace.AddTrack(
            {context.process, model::TrackKind::kThread, "", std::to_string(tid), name, ""})),
        context_(context),
        tid_(tid) {}
  ThreadDecoder(const ThreadDecoder&) = delete;
  ThreadDecoder& operator=(const ThreadDecoder&) = delete;
  ~ThreadDecoder() {
    context_.trace.EndTrack(block().track());
    if (gc_pauses_) context_.trace.EndTrack(gc_pauses_->track());
  }

  // Makes room for an event, and gives its start. That is later than every time before it, so
  // that times alone give the tree, however coarse the clock.
  int64_t Prepare(uint64_t stamp) {
    if (block().IsFull()) [[unlikely]] {
      Flush();
    }
    return std::max(context_.clock.ToTime(stamp), now() + 1);
  }

  void Flush() {
    if (HasNews()) context_.trace.AddBlock(Seal());
    // Every block repeats the open spans, and must stay small enough to be read.
    if (OpenArgsBytes() > kMaxOpenArgsBytes) {
      CutAll();
      context_.has_cut_open_spans = true;
      context_.trace.AddBlock(Seal());
    }
    if (gc_pauses_ && !gc_pauses_->events().empty()) context_.trace.AddBlock(gc_pauses_->Seal());
  }

  // On a track of their own, as one is reported only when it is over.
  void AddGarbageCollection(uint64_t began, uint64_t ended, uint64_t stack, int generation) {
    model::BlockBuilder& pauses =
        gc_pauses_ ? *gc_pauses_
                   : gc_pauses_.emplace(context_.trace.AddTrack(
                         {context_.process, model::TrackKind::kOther, "", std::to_string(tid_), "",
                          std::string(model::kGarbageCollectionCategory)}));
    const int64_t start = context_.clock.ToTime(began);
    pauses.events().push_back(
        {.start = start,
         .end = std::max(start, context_.clock.ToTime(ended)),
         .name = context_.trace.Intern("garbage collection"),
         .stack = context_.ids.Stack(stack).frame,
         .args = pauses.InternArgs(
             model::ArgsBuilder().Add(model::Key::kGeneration, generation).Take()),
         .kind = model::EventKind::kOther});
    if (pauses.IsFull()) Flush();
  }

  void CountTooDeep() const {
    context_.AddLoss("too many spans were open at once", std::to_string(tid_), 1);
  }

  // The ends of what was too deep to keep must not be taken for those of what was kept.
  void RefuseSpan(const model::Event& span, uint64_t key) {
    CountTooDeep();
    if (!span.Has(model::Event::kAsync)) refused_spans_.push_back(key);
  }
  bool EndRefusedSpan(uint64_t key) {
    if (refused_spans_.empty()) [[likely]] {
      return false;
    }
    if (refused_spans_.back() != key) return false;
    refused_spans_.pop_back();
    return true;
  }
  // A view that is left out still gives its stack to the ops inside it.
  void SkipView(uint64_t key, uint64_t stack) {
    if (skipped_views_.size() < kMaxSkippedViews)
      skipped_views_.push_back({key, stack != 0 ? stack : SkippedStack()});
  }
  bool EndSkippedView(uint64_t key) {
    if (skipped_views_.empty() || skipped_views_.back().key != key) return false;
    skipped_views_.pop_back();
    return true;
  }
  uint64_t SkippedStack() const { return skipped_views_.empty() ? 0 : skipped_views_.back().stack; }

  // Nothing is pending that an op's begin or end would have to attend to.
  bool IsPlain() const {
    return nodes_.empty() && refused_spans_.empty() && skipped_views_.empty() && values_key == 0;
  }
  size_t spans_held() const { return open_spans() + refused_spans_.size(); }
  uint64_t refused_calls = 0;

  // torch marks an FX node's run only for its own profiler, so a `## node ##` op is made around
  // each run of ops that one node issues. It ends at whatever else comes next.
  void LeaveNode() {
    if (!nodes_.empty() && IsInnermost(kNodeKey)) [[unlikely]] {
      End(kNodeKey, now());
      nodes_.pop_back();
    }
  }

  // The same, unless what comes next is from that node.
  void LeaveNodeUnless(model::FrameId node) {
    if (!nodes_.empty() && nodes_.back().node != node) LeaveNode();
  }

  // Call before beginning an op that has a stack of its own. True if it opened a marker.
  bool EnterNode(const model::Event& op, const StackFacts& stack, uint64_t id) {
    // The node's first op, again from the same place, is the node's next run.
    const bool is_same_node = !nodes_.empty() && nodes_.back().node == stack.node;
    const bool is_next_run = is_same_node && IsInnermost(kNodeKey) &&
                             nodes_.back().first_op == std::pair(op.name, op.stack);
    if (is_same_node && !is_next_run) return false;
    LeaveNode();
    const model::Event marker{.start = op.start,
                              .id = id,
                              .name = stack.node_name,
                              .stack = op.stack,
                              .module = op.module};
    if (stack.node == 0 || !Begin(marker, kNodeKey)) return false;
    nodes_.push_back({stack.node, {op.name, op.stack}});
    return true;
  }

  // After a gap, or when the thread ends.
  void CutAll() {
    LeaveNode();
    CutOpenSpans(now());
    nodes_.clear();
    values_key = 0;
    refused_spans_ = {};
    skipped_views_.clear();
    refused_calls = 0;
  }

  // The execution graph's values for the begin or end that comes next.
  uint64_t values_key = 0;
  std::vector<abi::Word> values;

 private:
  static constexpr uint64_t kNodeKey = UINT64_MAX;
  static constexpr size_t kMaxOpenArgsBytes = size_t{8} << 20;
  static constexpr size_t kMaxSkippedViews = 64;

  struct SkippedView {
    uint64_t key;
    uint64_t stack;
  };

  struct OpenNode {
    model::FrameId node;
    std::pair<model::StringId, model::FrameId> first_op;
  };

  // Right after Seal, when the block holds nothing else.
  size_t OpenArgsBytes() {
    uint32_t last = 0;
    size_t bytes = 0;
    for (const model::Event& event : block().events()) {
      if (event.args > last) bytes += block().args(last = event.args).size();
    }
    return bytes;
  }

  DecodeContext& context_;
  uint32_t tid_;
  std::vector<OpenNode> nodes_;
  std::vector<uint64_t> refused_spans_;
  std::vector<SkippedView> skipped_views_;
  std::optional<model::BlockBuilder> gc_pauses_;
};

}  // namespace tracerd::decode
