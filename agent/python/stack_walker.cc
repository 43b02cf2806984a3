#include "agent/python/stack_walker.h"

#include <array>
#include <atomic>
#include <memory>

#include "agent/core/dictionary.h"
#include "agent/core/events.h"
#include "agent/core/guest.h"
#include "agent/python/frames.h"
#include "agent/python/known_code.h"

namespace tracerd::agent::python {
namespace {

// The hash's high bits, then the stack's id.
constexpr uint64_t kIdMask = abi::kDictionaryWords - 1;
std::array<std::atomic<uint64_t>, 16384> cache;

uint32_t InternText(void* text) {
  if (api.text_length(text) == 0) return 0;
  // On the heap, as the job's thread may have little stack left.
  const auto buffer = std::make_unique_for_overwrite<std::array<char, abi::kMaxNameBytes>>();
  return dictionary::InternName(ToUtf8(text, *buffer));
}

uint32_t AddOrigin(void* origins, uint32_t line, uint32_t stack) {
  void* origin = line < api.tuple_size(origins) ? api.tuple_item(origins, line) : api.none;
  if (origin == api.none) return stack;
  if (const uint32_t modules = InternText(api.tuple_item(origin, 2))) {
    stack = dictionary::InternFrame({stack, 0, modules, 0, abi::FrameRole::kModules});
  }
  return dictionary::InternFrame({stack, InternText(api.tuple_item(origin, 1)),
                                  InternText(api.tuple_item(origin, 0)), 0, abi::FrameRole::kNode});
}

uint32_t InternFrame(void* code, uint32_t line, uint32_t caller) {
  MarkCached(code);
  void* origins = OriginsOf(code);
  TextBuffer buffer;
  abi::FrameEntry entry{};
  entry.caller = caller;
  entry.line = line;
  const std::string_view file = ToUtf8(Field<void*>(code, offsets.code_file), buffer);
  entry.file = dictionary::InternName(file);
  const bool is_library = origins != nullptr || IsLibraryFile(file);
  entry.role = is_library ? abi::FrameRole::kLibrary : abi::FrameRole::kUser;
  entry.function = dictionary::InternName(ToUtf8(Field<void*>(code, offsets.code_name), buffer));
  const uint32_t stack = dictionary::InternFrame(entry);
  return origins != nullptr ? AddOrigin(origins, entry.line, stack) : stack;
}

template <typename Intern>
[[gnu::always_inline]] inline uint32_t Cached(uint64_t hash, Intern intern) {
  std::atomic<uint64_t>& slot = cache[hash % cache.size()];
  const uint64_t cached = slot.load(std::memory_order_acquire);
  if ((cached & ~kIdMask) == (hash & ~kIdMask)) return cached & kIdMask;
  const uint32_t stack = intern();
  slot.store((hash & ~kIdMask) | stack, std::memory_order_release);
  return stack;
}

[[gnu::noinline]] uint32_t InternStack(void* innermost) {
  const ErrnoSaver saver;
  uint32_t stack = 0;
  for (void* frame : FrameList(innermost)) stack = InternFrame(CodeOf(frame), LineOf(frame), stack);
  return stack;
}

uint32_t StackIfMoved(uint64_t& place) {
  void* innermost = InnermostFrame();
  if (innermost == nullptr) return 0;
  const uint64_t here = PlaceOf(innermost) ^ reinterpret_cast<uint64_t>(innermost) << 16;
  if (std::exchange(place, here) == here) return 0;

  uint64_t hash = cache_seed.load(std::memory_order_relaxed);
  int count = 0;
  for (void* frame = innermost; frame != nullptr && count++ < kMaxFrames; frame = CallerOf(frame)) {
    hash = Mix(hash, PlaceOf(frame));
  }
  return Cached(hash, [&] { return InternStack(innermost); });
}

bool IsHandlingException() {
  void* thread = api.this_thread_state();
  void* handled = thread != nullptr ? Field<void*>(thread, offsets.thread_exception) : nullptr;
  void* exception = handled != nullptr ? Field<void*>(handled, offsets.exception_value) : nullptr;
  return exception != nullptr && exception != api.none;
}

}  // namespace

uint32_t InternPlaces(std::span<const CodePlace> places) {
  uint64_t hash = cache_seed.load(std::memory_order_relaxed);
  for (const auto& [code, offset] : places)
    hash = Mix(Mix(hash, reinterpret_cast<uint64_t>(code)), offset);
  return Cached(hash, [&] {
    uint32_t stack = 0;
    for (const auto& [code, offset] : places)
      stack = InternFrame(code, std::max(api.line_of_offset(code, offset), 0), stack);
    return stack;
  });
}

void StartStackWalker() {
  stack_provider = StackIfMoved;
  exception_provider = IsHandlingException;
}

void StopStackWalker() {
  stack_provider = nullptr;
  exception_provider = nullptr;
}

}  // namespace tracerd::agent::python
