// What a source needs from the agent's core. The torch adapter, which is built apart for each
// torch, reaches it through tracerd_plugin_api(). Private: it changes with any release.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "proto/shm_abi.h"

namespace tracerd::agent {

inline constexpr uint32_t kPluginVersion = 2;

// Beside the sources: a window waits for a named span, so report spans even if none is recorded.
inline constexpr SourceSet kWatchSteps = 1U << 30;
// Only in what Apply is given: no capture records, so a source may prefer speed to completeness.
inline constexpr SourceSet kOnlyFlightRecorder = 1U << 29;

// All but Settle and AfterStep run under the agent's lock, possibly on one of the job's threads: be
// brief.
class Source {
 public:
  virtual void Apply(SourceSet wanted) = 0;
  // Waits, for a bounded time, until Apply has taken effect and nothing is held back.
  virtual void Settle() {}
  // On the thread whose step has just led to Apply. It must not wait.
  virtual void AfterStep() {}
  virtual void BeforeFork() {}
  virtual void AfterForkInChild() {}

 protected:
  ~Source() = default;  // sources live until the process ends
};

struct OpStart {
  uint32_t name;
  uint32_t stack;  // 0 for the thread's Python stack
  uint64_t key;
  abi::Word sequence;  // or the debug handle
  const abi::Word* inputs;
  uint32_t input_words;
  uint8_t flags;  // abi::kBegin*
  uint8_t scope;
  bool hides_inner_stacks;
};

inline constexpr uint32_t kMaxInputWords = abi::kMaxRecordWords - 8;

struct PluginApi {
  uint32_t version;
  const std::atomic<SourceSet>* sources;
  uint32_t (*intern)(const char* text);
  void (*begin)(const OpStart& op);
  void (*end)(uint64_t key, uint8_t flags, uint8_t scope);
  void (*add_source)(Source* source);
  // Says why `sources` are unavailable or incomplete. Null text withdraws the note.
  void (*note)(SourceSet sources, const char* text);
  bool (*start_thread)(const char* name, void (*run)());
  uint32_t (*intern_frame)(const abi::FrameEntry& frame);
  uint32_t (*python_stack)();
  // The execution graph's values for the begin or end that comes next.
  void (*values)(uint64_t key, const abi::Word* words, size_t count);
  // It fills in the stamp and the stack.
  void (*memory)(abi::MemoryRecord record);
  void (*count_loss)(abi::Loss cause, uint64_t events);
};

}  // namespace tracerd::agent
