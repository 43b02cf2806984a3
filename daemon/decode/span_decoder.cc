#include "daemon/decode/span_decoder.h"

#include <algorithm>

#include "daemon/decode/attributes.h"
#include "daemon/decode/input_shapes.h"
#include "trace/store/block_io.h"

namespace tracerd::decode {
namespace {

constexpr size_t kMaxUndescribedHandles = 1U << 18;
// A word of arguments can name a long type. Honest ones take less than this.
constexpr int64_t kArgsBytesPerWord = 48;

// Returns `is_skipped`. An op without a stack takes that of a skipped view around it.
bool FollowSkippedViews(ThreadDecoder& thread, Record begin, bool is_skipped, uint64_t& stack) {
  thread.EndSkippedView(begin[2]);  // if its key is in use again, its end was never written
  if (is_skipped) thread.SkipView(begin[2], stack);
  if (stack == 0 && (abi::FlagsOf(begin[0]) & abi::kBeginOp) != 0) stack = thread.SkippedStack();
  return is_skipped;
}

}  // namespace

void SpanDecoder::AllowArgsFor(Record words) {
  args_bytes_left_ =
      std::min(kMostArgsBytes, args_bytes_left_ + std::ssize(words) * kArgsBytesPerWord);
}

template <typename Format>
uint32_t SpanDecoder::InternArgs(ThreadDecoder& thread, std::string_view key, Format format) {
  return thread.block().InternArgs(key, [&] {
    context_.has_left_out_args |= args_bytes_left_ <= 0;
    std::string text = args_bytes_left_ > 0 ? format() : std::string();
    args_bytes_left_ -= std::ssize(text);
    return text;
  });
}

[[gnu::flatten]] Record SpanDecoder::DecodePlainOps(ThreadDecoder& thread, Record words) {
  constexpr uint8_t kOptional = abi::kBeginHasSequence | abi::kBeginHasStack;
  if (!thread.IsPlain()) return words;
  const uint64_t last_before = last_id_;
  const uint64_t first = std::max(context_.opened, context_.ops_from);
  const uint64_t last = std::min(context_.closed, context_.ops_to);
  const bool wants_stacks = context_.Wants(kSourceStacks);
  const bool skips_views = context_.Wants(kSkipViews);
  while (words.size() >= 3 && first <= words[1] && words[1] <= last) {
    const abi::Word head = words[0];
    const uint8_t flags = abi::FlagsOf(head);
    if (abi::TypeOf(head) == abi::RecordType::kEnd) {
      if (flags != abi::kBeginOp || abi::WordsOf(head) != 3 || !thread.IsInnermost(words[2])) break;
      thread.End(words[2], context_.clock.ToTime(words[1]));
      words = words.subspan(3);
      continue;
    }
    const bool has_sequence = (flags & abi::kBeginHasSequence) != 0;
    const bool has_stack = (flags & abi::kBeginHasStack) != 0;
    const uint32_t size = 3 + (has_sequence ? 1 : 0) + (has_stack ? 1 : 0);
    if (abi::TypeOf(head) != abi::RecordType::kBegin || (flags & ~kOptional) != abi::kBeginOp ||
        abi::WordsOf(head) != size || size > words.size() ||
        thread.open_spans() >= model::ThreadTimeline::kMaxOpenSpans) {
      break;
    }
    const StackFacts stack =
        has_stack && wants_stacks ? context_.ids.Stack(words[size - 1]) : StackFacts{};
    if ((stack.node | stack.modules) != 0 ||
        (skips_views && ViewNamed(abi::NameOf(head)) != nullptr))
      break;
    const model::StringId name = context_.ids.Name(abi::NameOf(head));
    model::Event& op = thread.BeginOp(thread.Prepare(words[1]), stack.frame, words[2]);
    op.name = name;
    op.id = ++last_id_;
    if (has_sequence) {
      op.flags |= model::Event::kHasSequence;
      op.value = words[3];
    }
    words = words.subspan(size);
  }
  context_.has_ops |= last_id_ != last_before;
  return words;
}

bool SpanDecoder::Wants(abi::Word head) const {
  const bool is_op = (abi::FlagsOf(head) & abi::kBeginOp) != 0;
  return (!is_op || context_.Wants(kSourceOps)) && !context_.Wants(SkipScope(abi::ScopeOf(head)));
}

const ViewOp* SpanDecoder::ViewNamed(uint32_t name) {
  const model::StringId id = context_.ids.Name(name);
  if (id >= views_.size()) views_.resize(id + 1);
  std::optional<const ViewOp*>& known = views_[id];
  if (!known) known = FindViewOp(context_.ids.dictionary().Name(name));
  return *known;
}

// A backward op finds its line by a sequence number, so a view stays if it alone may have that.
bool SpanDecoder::IsUnwantedView(ThreadDecoder& thread, Record begin) {
  if (!context_.Wants(kSkipViews)) return false;
  const uint8_t flags = abi::FlagsOf(begin[0]);
  if ((flags & (abi::kBeginOp | abi::kBeginAsync)) != abi::kBeginOp) return false;
  const ViewOp* view = ViewNamed(abi::NameOf(begin[0]));
  if (view == nullptr) return false;
  if (!view->has_gradient || (flags & abi::kBeginHasSequence) == 0) return true;
  const model::Event* outer = thread.InnermostOpen();
  return outer != nullptr && outer->IsForwardOp() && outer->value == begin[3] &&
         (flags & abi::kBeginHasStack) == 0;
}

inline void SpanDecoder::SetOrigin(ThreadDecoder& thread, model::Event& event, uint64_t stack_id) {
  if (stack_id != 0 && event.kind == model::EventKind::kOp && context_.Wants(kSourceStacks)) {
    const StackFacts stack = context_.ids.Stack(stack_id);
    event.stack = stack.frame;
    if (stack.modules != 0) event.module = context_.ids.ModuleOf(stack, thread.called_module());
    if (!context_.Wants(kSkipInnerOps) && thread.EnterNode(event, stack, last_id_ + 1)) ++last_id_;
    return;
  }
  if (stack_id != 0 && event.kind == model::EventKind::kSpan &&
      context_.Wants(kSourceStacks | kSourceSamples)) {
    event.stack = context_.ids.Stack(stack_id).frame;
  }
  thread.LeaveNode();
}

model::StringId SpanDecoder::EngineSpanName(uint32_t node_name) {
  const auto [known, is_new] = engine_span_names_.try_emplace(context_.ids.Name(node_name));
  if (is_new) {
    known->second = context_.trace.Intern("autograd::engine::evaluate_function: " +
                                          std::string(context_.ids.dictionary().Name(node_name)));
  }
  return known->second;
}

void SpanDecoder::MarkBackward(ThreadDecoder& thread, model::Event& node, uint32_t name) {
  node.flags |= model::Event::kBackward;
  // The engine's evaluate_function span wraps each node, and also reduces its gradients.
  const model::Event* outer = thread.InnermostOpen();
  if (outer != nullptr && outer->name == EngineSpanName(name))
    thread.MarkInnermostAsBackward(node.value);
}

uint32_t SpanDecoder::AttributeArgs(ThreadDecoder& thread, Record record) {
  context_.has_cut_attributes |= (abi::FlagsOf(record[0]) & abi::kAttributesCut) != 0;
  const Record list = record.subspan(2);
  return InternArgs(thread, args_key_.assign("a").append(AsBytes(list)), [&] {
    return ArgsOfAttributes(list, context_.ids.dictionary(), context_.has_cut_attributes);
  });
}

bool SpanDecoder::AddInputs(ThreadDecoder& thread, uint8_t flags, Record inputs,
                            model::Event& event) {
  if ((flags & abi::kBeginHasInputs) != 0 && context_.Wants(kSourceShapes)) {
    event.args = InternArgs(thread, AsBytes(inputs),
                            [&] { return ArgsOfInputs(inputs, context_.ids.dictionary()); });
  }
  if ((flags & abi::kBeginCollective) == 0) return true;
  const auto collective = store::trd::FromBytes<abi::Collective>(AsBytes(inputs));
  if (!collective) return false;
  event.args = InternArgs(thread, args_key_.assign("c").append(store::trd::BytesOf(*collective)),
                          [&] { return ArgsOfCollective(*collective, context_.ids.dictionary()); });
  return true;
}

bool SpanDecoder::Begin(const RingOwner& owner, Record record, Record attributes) {
  const uint8_t flags = abi::FlagsOf(record[0]);
  const auto has = [&](uint8_t flag) { return (flags & flag) != 0; };
  const size_t stack_at = has(abi::kBeginHasSequence | abi::kBeginHasHandle) ? 4 : 3;
  const size_t inputs_at = stack_at + (has(abi::kBeginHasStack) ? 1 : 0);
  if (record.size() < inputs_at) return false;
  if (!context_.InWindow(record[1]) || !Wants(record[0])) return true;
  if (has(abi::kBeginOp) && !context_.KeepsOpsAt(record[1])) return true;

  if ((flags & ~abi::kBeginHasStack) == 0 && library_ranges_.Begin(owner.tid, record)) return true;

  ThreadDecoder& thread = threads_.For(owner);
  uint64_t stack = has(abi::kBeginHasStack) ? record[stack_at] : 0;
  if (FollowSkippedViews(thread, record, IsUnwantedView(thread, record), stack)) return true;
  model::Event event;
  event.start = thread.Prepare(record[1]);
  event.name = context_.ids.Name(abi::NameOf(record[0]));
  event.kind = has(abi::kBeginOp) ? model::EventKind::kOp : model::EventKind::kSpan;
  if (has(abi::kBeginAsync)) event.flags |= model::Event::kAsync;
  if (stack_at == 4) {
    event.flags |=
        has(abi::kBeginHasSequence) ? model::Event::kHasSequence : model::Event::kHasHandle;
    event.value = record[3];
  }
  if (has(abi::kBeginBackward) && has(abi::kBeginHasSequence))
    MarkBackward(thread, event, abi::NameOf(record[0]));
  if (context_.Wants(kSkipInnerOps) && has(abi::kBeginOp) && !has(abi::kBeginAsync)) {
    threads_.ChargeSearch(thread.open_host_spans());
    if (thread.IsInsideOp()) return true;
  }
  SetOrigin(thread, event, stack);
  event.id = ++last_id_;
  context_.has_ops |= has(abi::kBeginOp);
  if (!attributes.empty()) event.args = AttributeArgs(thread, attributes);
  if (event.Has(model::Event::kHasHandle) &&
      context_.undescribed_handles.size() < kMaxUndescribedHandles) {
    context_.undescribed_handles.insert(event.debug_handle());
  }
  if (has(abi::kBeginHasInputs | abi::kBeginCollective) &&
      !AddInputs(thread, flags, record.subspan(inputs_at), event)) {
    return false;
  }
  if (thread.values_key == record[2] && record[2] != 0)
    event.args = GraphArgs(thread, event.args, false);
  if (!thread.Begin(event, record[2])) thread.RefuseSpan(event, record[2]);
  return true;
}

// Adds the thread's waiting values to the arguments with that index.
uint32_t SpanDecoder::GraphArgs(ThreadDecoder& thread, uint32_t args, bool are_outputs) {
  thread.values_key = 0;
  context_.has_left_out_args |= args_bytes_left_ <= 0;
  if (args_bytes_left_ <= 0) return args;
  graph_args_.Clear();
  are_outputs ? graph_.AddOutputs(thread.values, graph_args_)
              : graph_.AddInputs(thread.values, graph_args_);
  args = thread.block().ExtendArgs(args, graph_args_.args().coded());
  args_bytes_left_ -= std::ssize(thread.block().args(args));
  return args;
}

void SpanDecoder::Values(const RingOwner& owner, Record record) {
  ThreadDecoder& thread = threads_.For(owner);
  if ((abi::FlagsOf(record[0]) & abi::kValuesFirst) != 0) {
    thread.values_key = record[1];
    thread.values.clear();
  }
  if (thread.values_key != record[1] || thread.values.size() > abi::kMaxValueWords) return;
  thread.values.insert(thread.values.end(), record.begin() + 2, record.end());
}

void SpanDecoder::End(const RingOwner& owner, Record record) {
  const uint8_t flags = abi::FlagsOf(record[0]);
  if (record[1] < context_.opened || !Wants(record[0])) return;
  const int64_t time = context_.clock.ToTime(record[1]);
  if (flags == 0 && library_ranges_.End(record[2], time)) return;
  ThreadDecoder* thread = threads_.Find(owner.ring);
  if ((flags & abi::kBeginAsync) == 0 && thread != nullptr) {
    if (thread->EndRefusedSpan(record[2]) || thread->EndSkippedView(record[2])) return;
    thread->LeaveNode();
    if (!thread->IsInnermost(record[2])) [[unlikely]] {
      threads_.ChargeSearch(thread->open_host_spans());
    } else if (thread->values_key == record[2]) [[unlikely]] {
      if (thread->block().IsFull()) thread->Flush();
      if (model::Event* op = thread->InnermostOpen()) op->args = GraphArgs(*thread, op->args, true);
    }
    if (thread->End(record[2], time, flags == abi::kEndRaised ? model::Event::kRaised : 0)) return;
    if (flags == abi::kBeginOp && context_.Wants(kSkipInnerOps)) return;
  }
  if (flags == abi::kBeginOp && !context_.KeepsOpsAt(record[1])) return;
  // Otherwise it began on another thread, or before the window, or was dropped.
  threads_.KeepUnmatchedEnd(record[2], time);
}

}  // namespace tracerd::decode
