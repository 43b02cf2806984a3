// The one event model: live captures, imported files, analyses and exports all use it.
//
// Events lie on tracks (model/metadata.h), in blocks. Times are nanoseconds since the Unix epoch.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "proto/sources.h"
#include "proto/stored_values.h"

namespace tracerd::model {

using StringId = uint32_t;  // 0 is the empty string
using FrameId = uint32_t;   // 0 is no stack
using ModuleId = uint32_t;  // 0 is no module

// Stored in files: only append.
enum class EventKind : uint8_t {
  kOp,
  kSpan,  // the user's: record_function, tracerd.span or the C API
  kInstant,
  kCounter,
  kStep,  // the end of a step, named after its rule
  kGap,   // the thread dropped events just before
  kRuntimeCall,
  kDriverCall,
  kKernel,
  kMemcpy,
  kMemset,
  kOther,   // imported, and only kept; its track has the category
  kPython,  // a call of a Python or built-in function
  kModule,  // a call of an nn.Module
  kMemory,  // an allocation or a free
  // A run of equal samples of one thread's stack, over the time that they stand for. It is named
  // kRunningName or kBlockedName.
  kSample,
};
inline constexpr size_t kEventKinds = static_cast<size_t>(EventKind::kSample) + 1;

inline constexpr std::string_view kRunningName = "running";
inline constexpr std::string_view kBlockedName = "blocked";
// Begins the name of an instant, whose stack is the exception's.
inline constexpr std::string_view kExceptionPrefix = "uncaught ";
// Of the kOther track that has a thread's garbage collections, each with its stack.
inline constexpr std::string_view kGarbageCollectionCategory = "gc";

// As the command line and its JSON spell it.
std::string_view KindName(EventKind kind);

using KindSet = uint32_t;
template <typename... Kinds>
constexpr KindSet SetOf(Kinds... kinds) {
  return ((KindSet{1} << static_cast<int>(kinds)) | ...);
}
constexpr bool IsIn(EventKind kind, KindSet kinds) {
  return static_cast<size_t>(kind) < kEventKinds && (SetOf(kind) & kinds) != 0;
}

constexpr bool IsHostSpan(EventKind kind) {
  return kind == EventKind::kOp || kind == EventKind::kSpan;
}
// These nest among themselves, as host spans do. Across the two, a user span may begin inside one
// Python call and end inside another.
constexpr bool IsPythonCall(EventKind kind) {
  return kind == EventKind::kPython || kind == EventKind::kModule;
}
constexpr bool IsThreadSpan(EventKind kind) { return IsHostSpan(kind) || IsPythonCall(kind); }
constexpr bool IsCall(EventKind kind) {
  return kind == EventKind::kRuntimeCall || kind == EventKind::kDriverCall;
}
constexpr bool IsDeviceWork(EventKind kind) {
  return kind >= EventKind::kKernel && kind <= EventKind::kMemset;
}

// Bounds every time, so that no difference overflows.
inline constexpr int64_t kMaxTime = int64_t{1} << 62;

struct Event {
  // A copy of a span that is still open at the block's end. The next block holds it again.
  static constexpr uint8_t kContinues = 1U << 0;
  // Open when the recording ended, and shown as ending with it.
  static constexpr uint8_t kUnfinished = 1U << 1;
  // Its true end is unknown: it was dropped, or its parent or its thread ended first.
  static constexpr uint8_t kCut = 1U << 2;
  // Neither a parent nor a child.
  static constexpr uint8_t kAsync = 1U << 3;
  static constexpr uint8_t kBackward = 1U << 4;
  static constexpr uint8_t kHasSequence = 1U << 5;
  static constexpr uint8_t kHasHandle = 1U << 6;
  static constexpr uint8_t kRaised = 1U << 7;    // a user span that an exception ended
  static constexpr uint8_t kHoldsGil = 1U << 7;  // a sample

  int64_t start = 0;
  int64_t end = 0;
  // Ops and spans: unique in the process, from 1. Python and module calls: likewise, but counted
  // apart. Memory: see bytes().
  uint64_t id = 0;
  // Ops and spans: abi::PackSequence, with thread 0 if unknown, or a debug handle. CUDA calls and
  // device work: the correlation id, or 0. Steps: the number. Counters: the bits of a double.
  // Modules: the number within the class. Memory: the address. Samples: how many.
  uint64_t value = 0;
  // Ops in a backward pass: the `value` of the forward op. CUDA calls: the `id` of the host span
  // that they are known to belong to. Device work in a CUDA graph: the `value` of the call that
  // stands for its node's capture. Python and module calls: the caller's `id`. Memory: see
  // allocated(). Otherwise 0.
  uint64_t link = 0;
  StringId name = 0;
  FrameId stack = 0;  // for a Python or module call, only the calling frame
  ModuleId module = 0;
  uint32_t args = 0;  // in EventBlock::args
  EventKind kind = EventKind::kOp;
  uint8_t flags = 0;

  bool Has(uint8_t flag) const { return (flags & flag) != 0; }
  int64_t debug_handle() const { return Has(kHasHandle) ? static_cast<int64_t>(value) : -1; }
  // Negative for a free.
  int64_t bytes() const { return static_cast<int64_t>(id); }
  // The device's total after this allocation or free.
  int64_t allocated() const { return static_cast<int64_t>(link); }
  bool IsForwardOp() const {
    return kind == EventKind::kOp && Has(kHasSequence) && !Has(kBackward);
  }
  bool operator==(const Event&) const = default;
};

inline constexpr size_t kBlockEvents = 8192;

// On a thread's track, events are in order of start, parents first, and the block holds every span
// that is open at some time in [from, to]. So it makes sense alone. Other tracks have no order.
struct EventBlock {
  uint32_t track = 0;
  int64_t from = 0;
  int64_t to = 0;
  std::vector<Event> events;
  // Each distinct set of arguments, as model/args.h codes it.
  std::vector<std::string> args = {""};
};

struct KeyRange {
  uint64_t min = UINT64_MAX;
  uint64_t max = 0;

  bool empty() const { return min > max; }
  void Add(uint64_t key) {
    if (key < min) min = key;
    if (key > max) max = key;
  }
};

// What can be known of a block without reading it. Stored in files as it stands.
struct BlockInfo {
  uint32_t track = 0;
  uint32_t rows = 0;
  uint32_t events = 0;  // rows, less gaps and spans that continue
  uint32_t continuing = 0;
  int64_t from = 0;
  int64_t to = 0;
  KeyRange ids;
  KeyRange keys;  // see KeyOf
};
static_assert(sizeof(BlockInfo) == 64);

// What others look this event up by: a call's correlation id or a forward op's sequence number.
inline bool KeyOf(const Event& event, uint64_t& key) {
  key = event.IsForwardOp() ? abi::SequenceNumber(event.value) : event.value;
  return event.IsForwardOp() || (IsCall(event.kind) && key != 0);
}

BlockInfo Describe(const EventBlock& block);

// Where a kernel, copy or memset came from.
struct Link {
  static constexpr uint8_t kHasLaunch = 1U << 0;
  static constexpr uint8_t kHasOp = 1U << 1;
  static constexpr uint8_t kHasSpan = 1U << 2;

  int64_t launch_start = 0;
  uint64_t op_id = 0;
  uint64_t forward = 0;  // the op's `link`
  uint32_t launch_track = 0;
  uint32_t op_track = 0;
  StringId op_name = 0;
  StringId span_name = 0;
  FrameId stack = 0;
  ModuleId module = 0;
  uint8_t flags = 0;

  bool Has(uint8_t flag) const { return (flags & flag) != 0; }
  bool operator==(const Link&) const = default;
};

// Never kModules. The frames of a node's stack_trace come after its kNode.
using abi::FrameRole;

struct Frame {
  FrameId caller = 0;
  StringId file = 0;
  StringId function = 0;
  uint32_t line = 0;
  FrameRole role = FrameRole::kUser;

  bool operator==(const Frame&) const = default;
};
static_assert(sizeof(Frame) == 20);

// An nn.Module, and the chain of modules through which it was called.
struct Module {
  ModuleId caller = 0;
  StringId model = 0;  // the module at the root of `path`, such as "GPT_0"; empty if unknown
  StringId path = 0;   // such as "blocks.2.mlp.0"; empty for the model itself
  StringId type = 0;
  StringId scope = 0;  // in TorchScript, such as "child(Child)::forward"

  bool operator==(const Module&) const = default;
};
static_assert(sizeof(Module) == 20);

}  // namespace tracerd::model
