#include "agent/core/plugin.h"

#include <algorithm>
#include <cstring>

#include "agent/core/dictionary.h"
#include "agent/core/events.h"
#include "agent/core/guest.h"
#include "agent/core/threads.h"
#include "agent/include/tracerd.h"

namespace tracerd::agent {
namespace {

struct ThreadOps {
  uint64_t outermost = 0;  // the key of the outermost open op
  // The open op that last took a stack. Ops inside it take none until Python code runs in it.
  uint64_t anchor = 0;
  uint64_t anchor_place = 0;
  bool hides_stacks = false;
};
TRACERD_THREAD_LOCAL ThreadOps ops;

bool IsNestingOp(uint8_t flags) {
  return (flags & (abi::kBeginOp | abi::kBeginAsync)) == abi::kBeginOp;
}

uint32_t StackIfMoved(uint64_t& place) {
  const auto provider = stack_provider.load(std::memory_order_acquire);
  return provider != nullptr && !ops.hides_stacks ? provider(place) : 0;
}

bool IsHandlingException() {
  const auto provider = exception_provider.load(std::memory_order_acquire);
  return provider != nullptr && provider();
}

// An exception that is being handled does not pass through the spans that its handler begins.
TRACERD_THREAD_LOCAL uint32_t spans_begun_in_handler = 0;

uint32_t StackFor(const OpStart& op) {
  const uint32_t python = StackIfMoved(ops.anchor_place);
  if ((python | op.stack) == 0 || ops.hides_stacks) return 0;
  ops.anchor = op.key;
  ops.hides_stacks = op.hides_inner_stacks;
  return op.stack != 0 ? op.stack : python;
}

void WriteValues(uint64_t key, const abi::Word* values, size_t count) {
  constexpr size_t kMostInRecord = abi::kMaxRecordWords / 4;
  uint8_t flags = abi::kValuesFirst;
  do {
    const uint32_t piece = std::min(count, kMostInRecord);
    this_thread_ring.Write(2 + piece, IfDropped::kNotCounted, [&](abi::Word* record) {
      record[0] = abi::PackHead(abi::RecordType::kValues, 2 + piece, flags);
      record[1] = key;
      std::copy_n(values, piece, record + 2);
    });
    values += piece;
    count -= piece;
    flags = 0;
  } while (count != 0);
}

void WriteMemory(abi::MemoryRecord memory) {
  if ((ActiveSources() & kSourceMemory) == 0) return;
  uint64_t place = ops.anchor_place;
  memory.stack = StackIfMoved(place);
  constexpr uint32_t kWords = 1 + abi::WordsFor(sizeof(memory));
  this_thread_ring.Write(kWords, IfDropped::kCounted, [&](abi::Word* record) {
    record[0] = abi::PackHead(abi::RecordType::kMemory, kWords);
    memory.stamp = Stamp();
    std::memcpy(record + 1, &memory, sizeof(memory));
  });
}

uint32_t WordsOfBegin(const OpStart& op, uint32_t stack) {
  const bool has_number = (op.flags & (abi::kBeginHasSequence | abi::kBeginHasHandle)) != 0;
  return 3 + (has_number ? 1 : 0) + (stack != 0 ? 1 : 0) + op.input_words;
}

// All but the inputs and the stamp, which comes last so that the op is not charged for our work.
// It may write one word too many, for which a chunk's trailer leaves room.
void FillBegin(abi::Word* record, uint32_t words, const OpStart& op, uint32_t stack) {
  const uint8_t flags = op.flags | (stack != 0 ? abi::kBeginHasStack : 0);
  record[0] = abi::PackHead(abi::RecordType::kBegin, words, flags, op.name, op.scope);
  record[2] = op.key;
  record[3] = op.sequence;
  if (stack != 0) record[words - op.input_words - 1] = stack;
}

[[gnu::noinline]] void WriteBegin(const OpStart& op, uint32_t stack) {
  const uint32_t words = WordsOfBegin(op, stack);
  this_thread_ring.Write(words, IfDropped::kCounted, [&](abi::Word* record) {
    FillBegin(record, words, op, stack);
    std::copy_n(op.inputs, op.input_words, record + words - op.input_words);
    record[1] = Stamp();
  });
}

[[gnu::noinline]] void BeginAnyOp(const OpStart& op) {
  const SourceSet sources = ActiveSources();
  if (sources == 0) return;
  WatchForStep(sources, op.name, op.key);
  if (!WantsSpan(sources, op.flags, op.scope)) return;

  uint32_t stack = 0;
  if (IsNestingOp(op.flags)) {
    if (ops.outermost == 0) {
      ops.outermost = op.key;
    } else if ((sources & kSkipInnerOps) != 0 && op.scope != kBackwardScope) {
      return;  // a backward op gives its sequence number to the engine's op around it
    }
    if ((sources & kSourceStacks) != 0) stack = StackFor(op);
  } else if (op.scope == kUserScope && (op.flags & abi::kBeginAsync) == 0) {
    if (WantsSpanStacks(sources)) stack = PythonStack();
    spans_begun_in_handler = IsHandlingException() ? spans_begun_in_handler + 1 : 0;
  }
  WriteBegin(op, stack);
}

constexpr PluginApi kApi{
    kPluginVersion, &gate.sources, tracerd_intern,          BeginOp,     EndOp,       AddSource,
    Note,           StartThread,   dictionary::InternFrame, PythonStack, WriteValues, WriteMemory,
    CountLoss};

}  // namespace

uint32_t PythonStack() {
  uint64_t nowhere = 0;
  return StackIfMoved(nowhere);
}

void BeginOp(const OpStart& op) {
  const SourceSet plain = gate.plain_sources.load(std::memory_order_relaxed);
  if ((plain & (kSourceOps | kAllSkips)) != kSourceOps || !IsNestingOp(op.flags)) [[unlikely]] {
    return BeginAnyOp(op);
  }
  ops.outermost = ops.outermost != 0 ? ops.outermost : op.key;
  const uint32_t stack = (plain & kSourceStacks) != 0 ? StackFor(op) : 0;
  const uint32_t words = WordsOfBegin(op, stack);
  const auto fill = [&](abi::Word* record) {
    FillBegin(record, words, op, stack);
    record[1] = abi::ReadTsc();
  };
  if (op.input_words != 0 || !this_thread_ring.TryWrite(words, fill)) [[unlikely]] {
    WriteBegin(op, stack);
  }
}

void ForgetOpenOps() { ops = {}; }

void EndOp(uint64_t key, uint8_t flags, uint8_t scope) {
  if (ops.outermost == key) {
    ops = {};
  } else if (ops.anchor == key) {
    ops = {.outermost = ops.outermost};
  } else if ((gate.sources.load(std::memory_order_relaxed) & kSkipInnerOps) != 0 &&
             IsNestingOp(flags)) [[unlikely]] {
    return EndStepIfNamed(key);
  } else if (scope == kUserScope && flags == 0) [[unlikely]] {
    if (spans_begun_in_handler == 0 && IsHandlingException()) flags = abi::kEndRaised;
    if (spans_begun_in_handler != 0) --spans_begun_in_handler;
  }
  WriteEnd(key, flags, scope);
}

}  // namespace tracerd::agent

extern "C" TRACERD_API const tracerd::agent::PluginApi* tracerd_plugin_api() {
  return &tracerd::agent::kApi;
}
