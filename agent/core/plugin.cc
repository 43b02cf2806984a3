#include "agent/core/plugin.h"

#include <algorithm>

#include "agent/core/events.h"
#include "agent/core/guest.h"
#include "agent/include/tracerd.h"

namespace tracerd::agent {
namespace {

// The key of the thread's outermost open operator. Only that one carries a stack.
TRACERD_THREAD_LOCAL uint64_t outermost_op = 0;

uint32_t StackIfOutermost(SourceSet sources, const OpStart& op) {
  if (outermost_op != 0 || (sources & kSourceStacks) == 0 ||
      (op.flags & (abi::kBeginOp | abi::kBeginAsync)) != abi::kBeginOp) {
    return 0;
  }
  outermost_op = op.key;
  const auto provider = stack_provider.load(std::memory_order_acquire);
  return provider != nullptr ? provider() : 0;
}

void Begin(const OpStart& op) {
  const SourceSet sources = ActiveSources();
  if (sources == 0) return;
  WatchForStep(sources, op.name, op.key);
  if (!WantsSpan(sources, op.flags)) return;

  const uint32_t stack = StackIfOutermost(sources, op);
  const bool has_sequence = (op.flags & abi::kBeginHasSequence) != 0;
  const uint8_t flags = op.flags | (stack != 0 ? abi::kBeginHasStack : 0);
  const uint32_t words = 3 + (has_sequence ? 1 : 0) + (stack != 0 ? 1 : 0) + op.input_words;
  this_thread_ring.Write(words, IfDropped::kCounted, [&](abi::Word* record) {
    record[0] = abi::PackHead(abi::RecordType::kBegin, words, flags, op.name);
    record[2] = op.key;
    abi::Word* optional = record + 3;
    if (has_sequence) *optional++ = op.sequence;
    if (stack != 0) *optional++ = stack;
    std::copy_n(op.inputs, op.input_words, optional);
    record[1] = Stamp();  // last, so that the op is not charged for our work
  });
}

void End(uint64_t key, uint8_t flags) {
  WriteEnd(key, flags);
  if (outermost_op == key) outermost_op = 0;
}

constexpr PluginApi kApi{kPluginVersion, &gate.sources, tracerd_intern, Begin, End,
                         AddSource,      Note,          StartThread};

}  // namespace
}  // namespace tracerd::agent

extern "C" TRACERD_API const tracerd::agent::PluginApi* tracerd_plugin_api() {
  return &tracerd::agent::kApi;
}
