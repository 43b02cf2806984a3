#include "daemon/record_decoder.h"

#include <algorithm>

#include "daemon/input_shapes.h"
#include "trace/store/block_io.h"

namespace tracerd {
namespace {

using abi::RecordType;
using Record = std::span<const abi::Word>;

constexpr size_t kMaxEndedThreads = 256;
constexpr size_t kMaxUnmatchedEnds = 1U << 20;

std::string_view AsBytes(Record words) {
  return {reinterpret_cast<const char*>(words.data()), words.size_bytes()};
}

}  // namespace

bool RecordDecoder::Decode(const RingOwner& owner, Record words) {
  while (!words.empty()) {
    const uint32_t size = abi::WordsOf(words[0]);
    bool is_valid = size >= 2 && size <= words.size();
    if (is_valid) [[likely]] {
      const RecordType type = abi::TypeOf(words[0]);
      const Record record = words.first(size);
      if (type == RecordType::kEnd && size == 3) {
        End(owner, record);
      } else {
        is_valid = type == RecordType::kBegin ? Begin(owner, record) : DecodeRare(owner, record);
      }
    }
    if (!is_valid) [[unlikely]] {
      if (ThreadTimeline* thread = FindThread(owner.ring)) thread->CutOpenSpans(thread->now());
      return false;
    }
    words = words.subspan(size);
  }
  return true;
}

bool RecordDecoder::DecodeRare(const RingOwner& owner, Record record) {
  const abi::Word head = record[0];
  const bool wants_gpu = (context_.sources & kSourceGpu) != 0;
  const RecordType type = abi::TypeOf(head);
  switch (type) {
    case RecordType::kPadding:
      return true;
    case RecordType::kGap:
      Gap(owner, record[1]);
      return true;
    case RecordType::kInstant:
    case RecordType::kCounter:
      if (context_.InWindow(record[1])) {
        const bool is_counter = type == RecordType::kCounter;
        AddInstant(owner, record[1],
                   {.value = is_counter ? record.back() : 0,
                    .name = context_.ids.Name(abi::NameOf(head)),
                    .kind = is_counter ? EventKind::kCounter : EventKind::kInstant});
      }
      return true;
    case RecordType::kStep:
      if (abi::FlagsOf(head) >= kStepRuleNames.size()) return false;
      Step(owner, record);
      return true;
    case RecordType::kCall: {
      const auto call = trd::FromBytes<abi::CallRecord>(AsBytes(record.subspan(1)));
      if (call && wants_gpu) device_.AddCall(head, *call);
      return call.has_value();
    }
    case RecordType::kDevice: {
      const auto work = trd::FromBytes<abi::DeviceRecord>(AsBytes(record.subspan(1)));
      if (work && wants_gpu) device_.AddWork(head, *work);
      return work.has_value();
    }
    default:
      return false;
  }
}

bool RecordDecoder::Wants(uint8_t flags) const {
  return (flags & abi::kBeginOp) == 0 || (context_.sources & kSourceOps) != 0;
}

bool RecordDecoder::Begin(const RingOwner& owner, Record record) {
  const uint8_t flags = abi::FlagsOf(record[0]);
  const auto has = [&](uint8_t flag) { return (flags & flag) != 0; };
  const size_t stack_at = has(abi::kBeginHasSequence) ? 4 : 3;
  const size_t inputs_at = stack_at + (has(abi::kBeginHasStack) ? 1 : 0);
  if (record.size() < inputs_at) return false;
  if (!context_.InWindow(record[1]) || !Wants(flags)) return true;

  ThreadTimeline& thread = ThreadFor(owner);
  if (thread.block().IsFull()) Seal(thread);
  Event event;
  event.start = context_.clock.ToTime(record[1]);
  event.id = ++last_id_;
  event.name = context_.ids.Name(abi::NameOf(record[0]));
  event.kind = has(abi::kBeginOp) ? EventKind::kOp : EventKind::kSpan;
  if (has(abi::kBeginAsync)) event.flags |= Event::kAsync;
  if (has(abi::kBeginHasSequence)) {
    event.flags |= Event::kHasSequence;
    event.value = record[3];
  }
  if (has(abi::kBeginBackward)) {
    event.flags |= Event::kBackward;
    // The engine's evaluate_function span wraps each node, and also reduces its gradients.
    const Event* outer = thread.InnermostOpen();
    if (outer != nullptr && outer->name == EngineSpanName(abi::NameOf(record[0]))) {
      thread.MarkInnermostAsBackward(event.value);
    }
  }
  if (has(abi::kBeginHasStack) && (context_.sources & kSourceStacks) != 0) {
    event.stack = context_.ids.Stack(record[stack_at]);
  }
  if (has(abi::kBeginHasInputs) && (context_.sources & kSourceShapes) != 0) {
    const Record inputs = record.subspan(inputs_at);
    event.args = thread.block().InternArgs(
        AsBytes(inputs), [&] { return FormatInputs(inputs, context_.ids.dictionary()); });
  }
  if (!thread.Begin(event, record[2])) {
    context_.AddLoss("too many spans were open at once", std::to_string(owner.tid), 1);
  }
  return true;
}

StringId RecordDecoder::EngineSpanName(uint32_t node_name) {
  const auto [known, is_new] = engine_span_names_.try_emplace(context_.ids.Name(node_name));
  if (is_new) {
    known->second = context_.trace.Intern("autograd::engine::evaluate_function: " +
                                          std::string(context_.ids.dictionary().Name(node_name)));
  }
  return known->second;
}

void RecordDecoder::End(const RingOwner& owner, Record record) {
  const uint8_t flags = abi::FlagsOf(record[0]);
  if (record[1] < context_.opened || !Wants(flags)) return;
  const int64_t time = context_.clock.ToTime(record[1]);
  ThreadTimeline* thread = FindThread(owner.ring);
  if ((flags & abi::kBeginAsync) == 0 && thread != nullptr && thread->End(record[2], time)) return;
  // Otherwise it began on another thread, or before the window, or was dropped.
  if (unmatched_ends_.size() < kMaxUnmatchedEnds)
    unmatched_ends_.push_back({record[2], time, false});
}

void RecordDecoder::Step(const RingOwner& owner, Record record) {
  const auto rule = static_cast<StepRule>(abi::FlagsOf(record[0]));
  const bool counts =
      context_.has_named_steps ? rule >= StepRule::kNamed : rule != StepRule::kNamed;
  // The step whose end opened the window is not in it.
  if (!counts || !context_.InWindow(record[1]) || record[1] == context_.opened) return;
  const std::string_view name = kStepRuleNames[static_cast<size_t>(rule)];
  if (rule > step_rule_) {
    step_rule_ = rule;
    context_.trace.EditProcess(context_.process).step_rule = name;
  }
  AddInstant(
      owner, record[1],
      {.value = record.back(), .name = context_.trace.Intern(name), .kind = EventKind::kStep});
}

void RecordDecoder::Gap(const RingOwner& owner, uint64_t stamp) {
  if (ThreadTimeline* thread = FindThread(owner.ring)) thread->CutOpenSpans(thread->now());
  if (!context_.InWindow(stamp)) return;
  AddInstant(owner, stamp,
             {.name = context_.trace.Intern("events were dropped"), .kind = EventKind::kGap});
}

void RecordDecoder::AddInstant(const RingOwner& owner, uint64_t stamp, Event event) {
  ThreadTimeline& thread = ThreadFor(owner);
  if (thread.block().IsFull()) Seal(thread);
  event.start = context_.clock.ToTime(stamp);
  thread.AddInstant(event);
}

ThreadTimeline& RecordDecoder::AddThread(const RingOwner& owner) {
  if (owner.ring >= threads_.size()) threads_.resize(owner.ring + 1);
  threads_[owner.ring] = std::make_unique<ThreadTimeline>(
      context_.trace.AddTrack({context_.process, TrackKind::kThread, "", std::to_string(owner.tid),
                               owner.thread_name, ""}));
  return *threads_[owner.ring];
}

bool RecordDecoder::MatchOnAnyThread(const UnmatchedEnd& end) {
  ThreadTimeline* newest = nullptr;
  int64_t newest_start = -kMaxTime;
  for (const auto* group : {&threads_, &ended_threads_}) {
    for (const std::unique_ptr<ThreadTimeline>& thread : *group) {
      const int64_t start =
          thread ? thread->FindOpen(end.key, end.time).value_or(-kMaxTime) : -kMaxTime;
      if (start <= newest_start) continue;
      newest = thread.get();
      newest_start = start;
    }
  }
  if (newest != nullptr) newest->EndFromOtherThread(end.key, end.time);
  return newest != nullptr;
}

// A begin precedes its end, but its ring's head may have been loaded first. One more pass finds it.
void RecordDecoder::MatchEndsAcrossThreads() {
  size_t kept = 0;
  for (const UnmatchedEnd& end : unmatched_ends_) {
    if (!MatchOnAnyThread(end) && !end.is_second_try) {
      unmatched_ends_[kept++] = {end.key, end.time, true};
    }
  }
  unmatched_ends_.resize(kept);
}

void RecordDecoder::OnThreadExit(uint32_t ring) {
  if (FindThread(ring) == nullptr) return;
  std::unique_ptr<ThreadTimeline> thread = std::move(threads_[ring]);
  if (thread->open_spans() != 0 && ended_threads_.size() < kMaxEndedThreads) {
    ended_threads_.push_back(std::move(thread));
    return;
  }
  thread->CutOpenSpans(thread->now());
  Seal(*thread);
}

void RecordDecoder::Seal(ThreadTimeline& thread) {
  if (thread.HasNews()) context_.trace.AddBlock(thread.Seal());
}

void RecordDecoder::Flush() {
  for (const auto* group : {&threads_, &ended_threads_}) {
    for (const std::unique_ptr<ThreadTimeline>& thread : *group) {
      if (thread) Seal(*thread);
    }
  }
  std::erase_if(ended_threads_, [](const auto& thread) { return thread->open_spans() == 0; });
  device_.Flush();
}

void RecordDecoder::Finish() {
  for (const auto& thread : ended_threads_) thread->CutOpenSpans(thread->now());
  Flush();
  device_.Finish();
}

}  // namespace tracerd
