#include "daemon/decode/record_decoder.h"

#include "daemon/decode/attributes.h"
#include "trace/model/kineto_names.h"
#include "trace/store/block_io.h"

namespace tracerd::decode {

using abi::RecordType;

bool RecordDecoder::Decode(const RingOwner& owner, Record words) {
  spans_.AllowArgsFor(words);
  const bool wants_every_op = (context_.sources & (kSourceOps | kAllSkips)) == kSourceOps;
  while (!words.empty()) {
    if (ThreadDecoder* known = threads_.Find(owner.ring); wants_every_op && known != nullptr) {
      words = spans_.DecodePlainOps(*known, words);
      if (words.empty()) break;
    }
    uint32_t size = abi::WordsOf(words[0]);
    bool is_valid = size >= 2 && size <= words.size();
    if (is_valid) [[likely]] {
      const RecordType type = abi::TypeOf(words[0]);
      const Record record = words.first(size);
      if (type == RecordType::kEnd) {
        is_valid = size >= 3;
        if (is_valid) spans_.End(owner, record);
      } else if (type == RecordType::kBegin) {
        is_valid = spans_.Begin(owner, record);
      } else if (type == RecordType::kAttributes) {
        size = BeginWithAttributes(owner, words);
        is_valid = size != 0;
      } else {
        const bool is_call = type == RecordType::kEnter || type == RecordType::kLeave;
        is_valid = is_call ? Call(owner, record) : DecodeRare(owner, record);
      }
    }
    if (!is_valid) [[unlikely]] {
      if (ThreadDecoder* thread = threads_.Find(owner.ring)) thread->CutAll();
      serving_.CutAll(owner.tid);
      return false;
    }
    words = words.subspan(size);
  }
  return true;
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
        threads_.For(owner).AddGarbageCollection(record[1], record[2], record[3],
                                                 abi::FlagsOf(head));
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
      if (context_.Wants(kSourceGraph)) spans_.Values(owner, record);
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
      if (ThreadDecoder* thread = threads_.Find(owner.ring); thread != nullptr && start)
        threads_.ChargeSearch(thread->SuspendSpansSince(*start));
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
                                    : spans_.Begin(owner, rest.first(size), attributes));
  return is_valid ? attributes.size() + size : 0;
}

bool RecordDecoder::Call(const RingOwner& owner, Record record) {
  const bool is_enter = abi::TypeOf(record[0]) == RecordType::kEnter;
  if (is_enter && record.size() < 3) return false;
  if (!CallDecoder::IsKnown(record[0])) return SkipUnknown();
  if (!context_.InWindow(record[1]) || !calls_.Wants(record[0])) return true;
  if (is_enter) {
    ThreadDecoder& thread = threads_.For(owner);
    if (abi::FlagsOf(record[0]) == static_cast<uint8_t>(abi::CallKind::kModule))
      threads_.ChargeSearch(thread.open_host_spans());
    calls_.Enter(thread, record[0], record[1], record[2], record.size() > 3 ? record[3] : 0);
  } else if (ThreadDecoder* thread = threads_.Find(owner.ring)) {
    const size_t open = thread->open_spans();
    const bool was_refused = thread->refused_calls != 0;
    calls_.Leave(*thread, record);
    if (thread->open_spans() == open && !was_refused) threads_.ChargeSearch(open);
  }
  return true;
}

void RecordDecoder::Running(const RingOwner& owner, Record record) {
  if (!context_.InWindow(record[1]) || !context_.Wants(kSourceModules)) return;
  if (record[2] == 0) {
    calls_.NoteOwnRunning(owner.tid);
    threads_.ChargeSearch(threads_.For(owner).open_spans());
    calls_.SetRunning(threads_.For(owner), record);
  } else if (context_.Wants(kSourcePython)) {
    calls_.NoteRunning(record[2], record);
  }
}

void RecordDecoder::Memory(const RingOwner& owner, const abi::MemoryRecord& memory) {
  if (!context_.InWindow(memory.stamp) || !context_.Wants(kSourceMemory)) return;
  ThreadDecoder& thread = threads_.For(owner);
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
  if (ThreadDecoder* thread = threads_.Find(owner.ring)) thread->CutAll();
  serving_.CutAll(owner.tid);
  if (!context_.InWindow(stamp)) return;
  AddInstant(
      owner, stamp,
      {.name = context_.trace.Intern("events were dropped"), .kind = model::EventKind::kGap});
}

void RecordDecoder::AddInstant(const RingOwner& owner, uint64_t stamp, model::Event event) {
  ThreadDecoder& thread = threads_.For(owner);
  thread.LeaveNode();
  event.start = thread.Prepare(stamp);
  thread.AddInstant(event);
}

void RecordDecoder::OnThreadExit(const RingOwner& owner) {
  serving_.OnThreadExit(owner.tid);
  threads_.OnExit(owner.ring);
}

void RecordDecoder::Flush() {
  threads_.Flush();
  spans_.Flush();
  serving_.Flush();
  device_.Flush();
}

void RecordDecoder::Finish() {
  threads_.Finish();
  calls_.AddThreadsThatNeverMoved();
  Flush();
  serving_.Finish();
  device_.Finish();
}

}  // namespace tracerd::decode
