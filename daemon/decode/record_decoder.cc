#include "daemon/decode/record_decoder.h"

#include <fmt/format.h>

#include <algorithm>

#include "daemon/decode/attributes.h"
#include "daemon/decode/input_shapes.h"
#include "trace/model/kineto_names.h"
#include "trace/store/block_io.h"

namespace tracerd::decode {
namespace {

using abi::RecordType;
using Record = std::span<const abi::Word>;

constexpr size_t kMaxUndescribedHandles = 1U << 18;
constexpr size_t kMaxEndedThreads = 256;
constexpr size_t kMaxSpansHeld = 1U << 18;  // by all of a process's threads
// A word of arguments can name a long type. Honest ones take less than this.
constexpr int64_t kArgsBytesPerWord = 48;

std::string_view AsBytes(Record words) {
  return {reinterpret_cast<const char*>(words.data()), words.size_bytes()};
}

// Returns `is_skipped`. An op without a stack takes that of a skipped view around it.
bool FollowSkippedViews(ThreadDecoder& thread, Record begin, bool is_skipped, uint64_t& stack) {
  thread.EndSkippedView(begin[2]);  // if its key is in use again, its end was never written
  if (is_skipped) thread.SkipView(begin[2], stack);
  if (stack == 0 && (abi::FlagsOf(begin[0]) & abi::kBeginOp) != 0) stack = thread.SkippedStack();
  return is_skipped;
}

}  // namespace

template <typename Format>
uint32_t RecordDecoder::InternArgs(ThreadDecoder& thread, std::string_view key, Format format) {
  return thread.block().InternArgs(key, [&] {
    context_.has_left_out_args |= args_bytes_left_ <= 0;
    std::string text = args_bytes_left_ > 0 ? format() : std::string();
    args_bytes_left_ -= std::ssize(text);
    return text;
  });
}

bool RecordDecoder::Decode(const RingOwner& owner, Record words) {
  args_bytes_left_ =
      std::min(kMostArgsBytes, args_bytes_left_ + std::ssize(words) * kArgsBytesPerWord);
  const bool wants_every_op = (context_.sources & (kSourceOps | kAllSkips)) == kSourceOps;
  while (!words.empty()) {
    if (ThreadDecoder* known = FindThread(owner.ring); wants_every_op && known != nullptr) {
      const uint64_t last_before = last_id_;
      words = DecodePlainOps(*known, words);
      context_.has_ops |= last_id_ != last_before;
      if (words.empty()) break;
    }
    uint32_t size = abi::WordsOf(words[0]);
    bool is_valid = size >= 2 && size <= words.size();
    if (is_valid) [[likely]] {
      const RecordType type = abi::TypeOf(words[0]);
      const Record record = words.first(size);
      if (type == RecordType::kEnd) {
        is_valid = size >= 3;
        if (is_valid) End(owner, record);
      } else if (type == RecordType::kBegin) {
        is_valid = Begin(owner, record);
      } else if (type == RecordType::kAttributes) {
        size = BeginWithAttributes(owner, words);
        is_valid = size != 0;
      } else {
        const bool is_call = type == RecordType::kEnter || type == RecordType::kLeave;
        is_valid = is_call ? Call(owner, record) : DecodeRare(owner, record);
      }
    }
    if (!is_valid) [[unlikely]] {
      if (ThreadDecoder* thread = FindThread(owner.ring)) thread->CutAll();
      serving_.CutAll(owner.tid);
      return false;
    }
    words = words.subspan(size);
  }
  return true;
}

[[gnu::flatten]] Record RecordDecoder::DecodePlainOps(ThreadDecoder& thread, Record words) {
  constexpr uint8_t kOptional = abi::kBeginHasSequence | abi::kBeginHasStack;
  if (!thread.IsPlain()) return words;
  const uint64_t first = std::max(context_.opened, context_.ops_from);
  const uint64_t last = std::min(context_.closed, context_.ops_to);
  const bool wants_stacks = context_.Wants(kSourceStacks);
  const bool skips_views = context_.Wants(kSkipViews);
  while (words.size() >= 3 && first <= words[1] && words[1] <= last) {
    const abi::Word head = words[0];
    const uint8_t flags = abi::FlagsOf(head);
    if (abi::TypeOf(head) == RecordType::kEnd) {
      if (flags != abi::kBeginOp || abi::WordsOf(head) != 3 || !thread.IsInnermost(words[2])) break;
      thread.End(words[2], context_.clock.ToTime(words[1]));
      words = words.subspan(3);
      continue;
    }
    const bool has_sequence = (flags & abi::kBeginHasSequence) != 0;
    const bool has_stack = (flags & abi::kBeginHasStack) != 0;
    const uint32_t size = 3 + (has_sequence ? 1 : 0) + (has_stack ? 1 : 0);
    if (abi::TypeOf(head) != RecordType::kBegin || (flags & ~kOptional) != abi::kBeginOp ||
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
  return words;
}

bool RecordDecoder::InstantOrCounter(const RingOwner& owner, Record record) {
  const bool is_counter = abi::TypeOf(record[0]) == RecordType::kCounter;
  if (is_counter && record.size() < 3) return false;
  if (!context_.InWindow(record[1])) return true;
  AddInstant(owner, record[1],
             {.value = is_counter ? record[2] : 0,
              .name = context_.ids.Name(abi::NameOf(record[0])),
              .stack = !is_counter && record.size() > 2 ? context_.ids.Stack(record[2]).frame : 0,
              .kind = is_counter ? model::EventKind::kCounter : model::EventKind::kInstant});
  return true;
}

bool RecordDecoder::DecodeRare(const RingOwner& owner, Record record) {
  const abi::Word head = record[0];
  switch (abi::TypeOf(head)) {
    case RecordType::kPadding:
      return true;
    case RecordType::kGap:
      Gap(owner, record[1]);
      return true;
    case RecordType::kInstant:
    case RecordType::kCounter:
      return InstantOrCounter(owner, record);
    case RecordType::kException:
      if (record.size() < 3) return false;
      if (context_.InWindow(record[1])) {
        const std::string_view text = context_.ids.dictionary().Name(abi::NameOf(head));
        AddInstant(
            owner, record[1],
            {.name = context_.trace.Intern(std::string(model::kExceptionPrefix).append(text)),
             .stack = context_.ids.Stack(record[2]).frame,
             .kind = model::EventKind::kInstant});
      }
      return true;
    case RecordType::kGarbageCollection:
      if (record.size() < 4) return false;
      if (context_.InWindow(record[1]))
        ThreadFor(owner).AddGarbageCollection(record[1], record[2], record[3], abi::FlagsOf(head));
      return true;
    case RecordType::kStep:
      if (abi::FlagsOf(head) >= kStepRuleNames.size()) return SkipUnknown();
      if (record.size() < 3) return false;
      Step(owner, record);
      return true;
    case RecordType::kRunning:
      if (record.size() < 3) return false;
      Running(owner, record);
      return true;
    case RecordType::kMemory: {
      const auto memory = store::trd::FromBytes<abi::MemoryRecord>(AsBytes(record.subspan(1)));
      if (memory) Memory(owner, *memory);
      return memory.has_value();
    }
    case RecordType::kValues:
      if (context_.Wants(kSourceGraph)) Values(owner, record);
      return true;
    default:
      return DecodeServing(owner, record);
  }
}

bool RecordDecoder::DecodeServing(const RingOwner& owner, Record record, Record attributes) {
  const uint8_t flags = abi::FlagsOf(record[0]);
  switch (abi::TypeOf(record[0])) {
    case RecordType::kTurn:
      return serving_.BeginTurn(owner.tid, record);
    case RecordType::kTurnEnd: {
      if (record.size() < 3) return false;
      const std::optional<int64_t> start = serving_.EndTurn(owner.tid, record);
      if (ThreadDecoder* thread = FindThread(owner.ring); thread != nullptr && start)
        ChargeSearch(thread->SuspendSpansSince(*start));
      return true;
    }
    case RecordType::kRequest:
      if (flags > static_cast<uint8_t>(abi::RequestKind::kGeneration)) return SkipUnknown();
      return serving_.BeginRequest(
          owner.tid, record,
          attributes.empty() ? ""
                             : ArgsOfAttributes(attributes.subspan(2), context_.ids.dictionary(),
                                                context_.has_cut_attributes));
    case RecordType::kRequestNews:
      if (flags > static_cast<uint8_t>(abi::News::kPreempted)) return SkipUnknown();
      return serving_.AddNews(owner.tid, record);
    case RecordType::kBatch:
      return serving_.AddBatch(owner.tid, record);
    default:
      return DecodeDevice(owner, record);
  }
}

bool RecordDecoder::DecodeDevice(const RingOwner& owner, Record record) {
  const abi::Word head = record[0];
  const bool wants_gpu = context_.Wants(kSourceGpu);
  const bool wants_work = context_.Wants(kDeviceSources);
  switch (abi::TypeOf(head)) {
    case RecordType::kCall:
    case RecordType::kOverhead: {
      const auto call = store::trd::FromBytes<abi::CallRecord>(AsBytes(record.subspan(1)));
      if (call && wants_gpu) device_.AddCall(head, *call);
      return call.has_value();
    }
    case RecordType::kDevice:
    case RecordType::kUnfinishedDevice: {
      if (abi::FlagsOf(head) > static_cast<uint8_t>(abi::DeviceKind::kMemset)) return SkipUnknown();
      const auto work = store::trd::FromBytes<abi::DeviceRecord>(AsBytes(record.subspan(1)));
      if (work && wants_work) device_.AddWork(head, *work);
      return work.has_value();
    }
    case RecordType::kWait: {
      const auto wait = store::trd::FromBytes<abi::WaitRecord>(AsBytes(record.subspan(1)));
      if (wait && wants_gpu) device_.AddWait(*wait);
      return wait.has_value();
    }
    case RecordType::kDeviceNote:
      if (record.size() < 3) return false;
      if (wants_work) device_.AddNote(abi::NameOf(head), record[1], record[2]);
      return true;
    case RecordType::kGraphNode:
      if (record.size() < 4) return false;
      if (wants_gpu) device_.AddGraphNode(owner.tid, record[1], record[2], record[3]);
      return true;
    default:
      return SkipUnknown();
  }
}

bool RecordDecoder::Wants(abi::Word head) const {
  const bool is_op = (abi::FlagsOf(head) & abi::kBeginOp) != 0;
  return (!is_op || context_.Wants(kSourceOps)) && !context_.Wants(SkipScope(abi::ScopeOf(head)));
}

const ViewOp* RecordDecoder::ViewNamed(uint32_t name) {
  const model::StringId id = context_.ids.Name(name);
  if (id >= views_.size()) views_.resize(id + 1);
  std::optional<const ViewOp*>& known = views_[id];
  if (!known) known = FindViewOp(context_.ids.dictionary().Name(name));
  return *known;
}

// A backward op finds its line by a sequence number, so a view stays if it alone may have that.
bool RecordDecoder::IsUnwantedView(ThreadDecoder& thread, Record begin) {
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

inline void RecordDecoder::SetOrigin(ThreadDecoder& thread, model::Event& event,
                                     uint64_t stack_id) {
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

void RecordDecoder::MarkBackward(ThreadDecoder& thread, model::Event& node, uint32_t name) {
  node.flags |= model::Event::kBackward;
  // The engine's evaluate_function span wraps each node, and also reduces its gradients.
  const model::Event* outer = thread.InnermostOpen();
  if (outer != nullptr && outer->name == EngineSpanName(name))
    thread.MarkInnermostAsBackward(node.value);
}

uint32_t RecordDecoder::BeginWithAttributes(const RingOwner& owner, Record words) {
  const Record attributes = words.first(abi::WordsOf(words[0]));
  const Record rest = words.subspan(attributes.size());
  // A later agent may give attributes to other events, which are then decoded without them.
  const bool is_request = !rest.empty() && abi::TypeOf(rest[0]) == RecordType::kRequest;
  if (rest.size() < 3 || (abi::TypeOf(rest[0]) != RecordType::kBegin && !is_request) ||
      rest[2] != attributes[1]) {
    SkipUnknown();
    return attributes.size();
  }
  const uint32_t size = abi::WordsOf(rest[0]);
  const bool is_valid = size >= 3 && size <= rest.size() &&
                        (is_request ? DecodeServing(owner, rest.first(size), attributes)
                                    : Begin(owner, rest.first(size), attributes));
  return is_valid ? attributes.size() + size : 0;
}

uint32_t RecordDecoder::AttributeArgs(ThreadDecoder& thread, Record record) {
  context_.has_cut_attributes |= (abi::FlagsOf(record[0]) & abi::kAttributesCut) != 0;
  const Record list = record.subspan(2);
  return InternArgs(thread, args_key_.assign("a").append(AsBytes(list)), [&] {
    return ArgsOfAttributes(list, context_.ids.dictionary(), context_.has_cut_attributes);
  });
}

bool RecordDecoder::AddInputs(ThreadDecoder& thread, uint8_t flags, Record inputs,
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

bool RecordDecoder::Begin(const RingOwner& owner, Record record, Record attributes) {
  const uint8_t flags = abi::FlagsOf(record[0]);
  const auto has = [&](uint8_t flag) { return (flags & flag) != 0; };
  const size_t stack_at = has(abi::kBeginHasSequence | abi::kBeginHasHandle) ? 4 : 3;
  const size_t inputs_at = stack_at + (has(abi::kBeginHasStack) ? 1 : 0);
  if (record.size() < inputs_at) return false;
  if (!context_.InWindow(record[1]) || !Wants(record[0])) return true;
  if (has(abi::kBeginOp) && !context_.KeepsOpsAt(record[1])) return true;

  if ((flags & ~abi::kBeginHasStack) == 0 && library_ranges_.Begin(owner.tid, record)) return true;

  ThreadDecoder& thread = ThreadFor(owner);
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
    ChargeSearch(thread.open_host_spans());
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
uint32_t RecordDecoder::GraphArgs(ThreadDecoder& thread, uint32_t args, bool are_outputs) {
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

void RecordDecoder::Values(const RingOwner& owner, Record record) {
  ThreadDecoder& thread = ThreadFor(owner);
  if ((abi::FlagsOf(record[0]) & abi::kValuesFirst) != 0) {
    thread.values_key = record[1];
    thread.values.clear();
  }
  if (thread.values_key != record[1] || thread.values.size() > abi::kMaxValueWords) return;
  thread.values.insert(thread.values.end(), record.begin() + 2, record.end());
}

bool RecordDecoder::Call(const RingOwner& owner, Record record) {
  const bool is_enter = abi::TypeOf(record[0]) == RecordType::kEnter;
  if (is_enter && record.size() < 3) return false;
  if (!CallDecoder::IsKnown(record[0])) return SkipUnknown();
  if (!context_.InWindow(record[1]) || !calls_.Wants(record[0])) return true;
  if (is_enter) {
    ThreadDecoder& thread = ThreadFor(owner);
    if (abi::FlagsOf(record[0]) == static_cast<uint8_t>(abi::CallKind::kModule))
      ChargeSearch(thread.open_host_spans());
    calls_.Enter(thread, record[0], record[1], record[2], record.size() > 3 ? record[3] : 0);
  } else if (ThreadDecoder* thread = FindThread(owner.ring)) {
    const size_t open = thread->open_spans();
    const bool was_refused = thread->refused_calls != 0;
    calls_.Leave(*thread, record);
    if (thread->open_spans() == open && !was_refused) ChargeSearch(open);
  }
  return true;
}

void RecordDecoder::Running(const RingOwner& owner, Record record) {
  if (!context_.InWindow(record[1]) || !context_.Wants(kSourceModules)) return;
  if (record[2] == 0) {
    calls_.NoteOwnRunning(owner.tid);
    ChargeSearch(ThreadFor(owner).open_spans());
    calls_.SetRunning(ThreadFor(owner), record);
  } else if (context_.Wants(kSourcePython)) {
    calls_.NoteRunning(record[2], record);
  }
}

void RecordDecoder::Memory(const RingOwner& owner, const abi::MemoryRecord& memory) {
  if (!context_.InWindow(memory.stamp) || !context_.Wants(kSourceMemory)) return;
  ThreadDecoder& thread = ThreadFor(owner);
  model::Event event{.id = static_cast<uint64_t>(memory.bytes),
                     .value = memory.address,
                     .link = static_cast<uint64_t>(memory.allocated),
                     .kind = model::EventKind::kMemory};
  if (memory_name_ == 0) memory_name_ = context_.trace.Intern(model::kineto::kMemoryName);
  event.name = memory_name_;
  const StackFacts own = memory.stack != 0 ? context_.ids.Stack(memory.stack) : StackFacts{};
  thread.LeaveNodeUnless(own.node);
  event.start = thread.Prepare(memory.stamp);
  event.stack = own.frame != 0 ? own.frame : thread.context().stack;
  event.module = own.modules != 0 ? context_.ids.ModuleOf(own, thread.called_module())
                                  : thread.context().ModuleUnder(thread.called_module());
  const std::array device = {memory.device_type, memory.device};
  event.args = thread.block().InternArgs(store::trd::BytesOf(device), [&] {
    return model::ArgsBuilder()
        .Add(model::Key::kDeviceType, device[0])
        .Add(model::Key::kDeviceId, device[1])
        .Take();
  });
  thread.AddInstant(event);
}

model::StringId RecordDecoder::EngineSpanName(uint32_t node_name) {
  const auto [known, is_new] = engine_span_names_.try_emplace(context_.ids.Name(node_name));
  if (is_new) {
    known->second = context_.trace.Intern("autograd::engine::evaluate_function: " +
                                          std::string(context_.ids.dictionary().Name(node_name)));
  }
  return known->second;
}

void RecordDecoder::End(const RingOwner& owner, Record record) {
  const uint8_t flags = abi::FlagsOf(record[0]);
  if (record[1] < context_.opened || !Wants(record[0])) return;
  const int64_t time = context_.clock.ToTime(record[1]);
  if (flags == 0 && library_ranges_.End(record[2], time)) return;
  ThreadDecoder* thread = FindThread(owner.ring);
  if ((flags & abi::kBeginAsync) == 0 && thread != nullptr) {
    if (thread->EndRefusedSpan(record[2]) || thread->EndSkippedView(record[2])) return;
    thread->LeaveNode();
    if (!thread->IsInnermost(record[2])) [[unlikely]] {
      ChargeSearch(thread->open_host_spans());
    } else if (thread->values_key == record[2]) [[unlikely]] {
      if (thread->block().IsFull()) thread->Flush();
      if (model::Event* op = thread->InnermostOpen()) op->args = GraphArgs(*thread, op->args, true);
    }
    if (thread->End(record[2], time, flags == abi::kEndRaised ? model::Event::kRaised : 0)) return;
    if (flags == abi::kBeginOp && context_.Wants(kSkipInnerOps)) return;
  }
  if (flags == abi::kBeginOp && !context_.KeepsOpsAt(record[1])) return;
  // Otherwise it began on another thread, or before the window, or was dropped. It is kept for two
  // passes, and a pass reads no more than the rings hold.
  unmatched_ends_.push_back({record[2], time, false});
}

void RecordDecoder::Step(const RingOwner& owner, Record record) {
  const auto rule = static_cast<StepRule>(abi::FlagsOf(record[0]));
  const bool counts =
      context_.has_named_steps ? rule >= StepRule::kNamed : rule != StepRule::kNamed;
  if (!counts || !context_.InWindow(record[1])) return;
  // The step whose end opened the window is not in it, and the next one is whole.
  if (record[1] == context_.opened) {
    context_.trace.EditProcess(context_.process).steps_from = context_.clock.ToTime(record[1]);
    return;
  }
  const std::string_view name = kStepRuleNames[static_cast<size_t>(rule)];
  if (rule > step_rule_) {
    step_rule_ = rule;
    context_.trace.EditProcess(context_.process).step_rule = name;
  }
  AddInstant(
      owner, record[1],
      {.value = record[2], .name = context_.trace.Intern(name), .kind = model::EventKind::kStep});
}

void RecordDecoder::Gap(const RingOwner& owner, uint64_t stamp) {
  if (ThreadDecoder* thread = FindThread(owner.ring)) thread->CutAll();
  serving_.CutAll(owner.tid);
  if (!context_.InWindow(stamp)) return;
  AddInstant(
      owner, stamp,
      {.name = context_.trace.Intern("events were dropped"), .kind = model::EventKind::kGap});
}

void RecordDecoder::AddInstant(const RingOwner& owner, uint64_t stamp, model::Event event) {
  ThreadDecoder& thread = ThreadFor(owner);
  thread.LeaveNode();
  event.start = thread.Prepare(stamp);
  thread.AddInstant(event);
}

ThreadDecoder& RecordDecoder::AddThread(const RingOwner& owner) {
  if (owner.ring >= threads_.size()) threads_.resize(owner.ring + 1);
  threads_[owner.ring] = std::make_unique<ThreadDecoder>(context_, owner.tid, owner.thread_name);
  return *threads_[owner.ring];
}

std::vector<ThreadDecoder*> RecordDecoder::ThreadsWithOpenSpans() const {
  std::vector<ThreadDecoder*> found;
  for (const auto* group : {&threads_, &ended_threads_}) {
    for (const std::unique_ptr<ThreadDecoder>& thread : *group) {
      if (thread && thread->spans_held() != 0) found.push_back(thread.get());
    }
  }
  return found;
}

void RecordDecoder::CutAllOpenSpans() {
  for (ThreadDecoder* thread : ThreadsWithOpenSpans()) thread->CutAll();
  context_.has_cut_open_spans = true;
}

bool RecordDecoder::MatchOnAnyThread(const UnmatchedEnd& end,
                                     std::span<ThreadDecoder* const> threads) {
  ThreadDecoder* newest = nullptr;
  int64_t newest_start = -model::kMaxTime;
  for (ThreadDecoder* thread : threads) {
    const int64_t start = thread->FindOpen(end.key, end.time).value_or(-model::kMaxTime);
    if (start <= newest_start) continue;
    newest = thread;
    newest_start = start;
  }
  if (newest != nullptr) newest->EndFromOtherThread(end.key, end.time);
  return newest != nullptr;
}

// A begin precedes its end, but its ring's head may have been loaded first. One more pass finds it.
void RecordDecoder::MatchEndsAcrossThreads() {
  std::vector<ThreadDecoder*> threads = ThreadsWithOpenSpans();
  size_t open = 0;
  size_t held = 0;
  for (const ThreadDecoder* thread : threads) {
    open += thread->open_host_spans();
    held += thread->spans_held();
  }
  size_t kept = 0;
  for (const UnmatchedEnd& end : unmatched_ends_) {
    if (!threads.empty() && !budget_.Spend(open + threads.size())) {
      CutAllOpenSpans();
      threads.clear();
    }
    if (MatchOnAnyThread(end, threads)) {
      --open;
      --held;
    } else if (!end.is_second_try) {
      unmatched_ends_[kept++] = {end.key, end.time, true};
    }
  }
  unmatched_ends_.resize(kept);
  if (held > kMaxSpansHeld) CutAllOpenSpans();
  budget_.Refill();
}

void RecordDecoder::OnThreadExit(const RingOwner& owner) {
  serving_.OnThreadExit(owner.tid);
  const uint32_t ring = owner.ring;
  if (FindThread(ring) == nullptr) return;
  std::unique_ptr<ThreadDecoder> thread = std::move(threads_[ring]);
  thread->LeaveNode();
  if (thread->open_spans() != 0 && ended_threads_.size() < kMaxEndedThreads) {
    ended_threads_.push_back(std::move(thread));
    return;
  }
  thread->CutAll();
  thread->Flush();
}

void RecordDecoder::Flush() {
  for (const auto* group : {&threads_, &ended_threads_}) {
    for (const std::unique_ptr<ThreadDecoder>& thread : *group) {
      if (thread) thread->Flush();
    }
  }
  std::erase_if(ended_threads_, [](const auto& thread) { return thread->open_spans() == 0; });
  library_ranges_.Flush();
  serving_.Flush();
  device_.Flush();
}

void RecordDecoder::Finish() {
  for (const auto& thread : threads_) {
    if (thread) thread->LeaveNode();
  }
  calls_.AddThreadsThatNeverMoved();
  for (const auto& thread : ended_threads_) thread->CutAll();
  Flush();
  serving_.Finish();
  device_.Finish();
}

}  // namespace tracerd::decode
