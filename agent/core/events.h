// Writes spans. This is the hot path of the C API and of every operator.
#pragma once

#include <cstdint>

#include "agent/core/agent.h"
#include "agent/core/gate.h"
#include "agent/core/ring_writer.h"

namespace tracerd::agent {

// What the captures want now. Attaches the process first if it is new.
[[gnu::always_inline]] inline SourceSet ActiveSources() {
  const SourceSet sources = gate.sources.load(std::memory_order_relaxed);
  if ((sources & kAttachPending) == 0) [[likely]] {
    return sources;
  }
  Attach();
  return gate.sources.load(std::memory_order_relaxed);
}

inline bool WantsSpan(SourceSet sources, uint8_t flags, uint8_t scope) {
  const SourceSet source = (flags & abi::kBeginOp) != 0 ? kSourceOps : kSourceSpans;
  return (sources & (source | SkipScope(scope))) == source;
}

// Remembers the span if --step-on names it, and says so.
inline bool WatchForStep(SourceSet sources, uint32_t name, uint64_t key) {
  if ((sources & kWatchSteps) == 0 || name != gate.step_name.load(std::memory_order_relaxed)) {
    return false;
  }
  gate.step_key.store(key, std::memory_order_relaxed);
  return true;
}

inline void EndStepIfNamed(uint64_t key) {
  if (key == gate.step_key.load(std::memory_order_relaxed)) [[unlikely]] {
    gate.step_key.store(0, std::memory_order_relaxed);
    Step(StepRule::kNamed);
  }
}

inline void FillEnd(abi::Word* record, uint64_t key, uint8_t flags, uint8_t scope, uint64_t now) {
  record[0] = abi::PackHead(abi::RecordType::kEnd, 3, flags, 0, scope);
  record[1] = now;
  record[2] = key;
}

// Written even after the last window has closed, so that the spans around a step boundary end.
[[gnu::noinline]] inline void WriteAnyEnd(uint64_t key, uint8_t flags, uint8_t scope) {
  const uint64_t now = Stamp();
  const SourceSet sources = gate.sources.load(std::memory_order_relaxed);
  if (sources != kWatchSteps && (sources & SkipScope(scope)) == 0) {
    this_thread_ring.Write(3, IfDropped::kNotCounted,
                           [&](abi::Word* record) { FillEnd(record, key, flags, scope, now); });
  }
  EndStepIfNamed(key);
}

[[gnu::always_inline]] inline void WriteEnd(uint64_t key, uint8_t flags, uint8_t scope) {
  const auto fill = [&](abi::Word* record) { FillEnd(record, key, flags, scope, abi::ReadTsc()); };
  const SourceSet plain = gate.plain_sources.load(std::memory_order_relaxed);
  if (WantsSpan(plain, 0, scope) && this_thread_ring.TryWrite(3, fill)) [[likely]] {
    return;
  }
  WriteAnyEnd(key, flags, scope);
}

// PluginApi's begin and end.
void BeginOp(const OpStart& op);
void EndOp(uint64_t key, uint8_t flags, uint8_t scope);

// For an end that no capture wants.
void ForgetOpenOps();

// Gives the dictionary id of the calling thread's stack and sets `place` to a number for where it
// is, or gives 0 if it is still at `place`. Set by the Python source.
inline std::atomic<uint32_t (*)(uint64_t& place)> stack_provider;
// Whether the calling thread is handling a Python exception, as `__exit__` is while one passes.
inline std::atomic<bool (*)()> exception_provider;

// The calling thread's, or 0.
uint32_t PythonStack();

// A user span's line tells where a job died, or what a collective is for.
inline bool WantsSpanStacks(SourceSet sources) {
  return (sources & (kSourceStacks | kSourceSamples)) != 0;
}

}  // namespace tracerd::agent
