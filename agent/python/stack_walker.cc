#include "agent/python/stack_walker.h"

#include <sys/types.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <string>
#include <utility>

#include "agent/core/dictionary.h"
#include "agent/core/events.h"
#include "agent/core/find_symbol.h"
#include "agent/python/interpreter.h"

namespace tracerd::agent::python {
namespace {

// The innermost frames are kept.
constexpr int kMaxFrames = 256;
constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;

abi::PythonOffsets offsets;

// None of these needs the GIL for an object that the caller keeps alive.
void* (*this_thread_state)();
int (*line_of_offset)(void* code, int offset);
ssize_t (*text_length)(void* text);
uint32_t (*text_character)(void* text, ssize_t index);
void* code_type;

struct Directory {
  std::string prefix;
  bool is_library;
  const Directory* next;
};
std::atomic<const Directory*> directories;

// Stacks are cached by a hash of their addresses, and a freed code object's address can be reused.
// So freeing one that may have been walked changes the hash's seed, which empties the cache.
std::atomic<uint64_t> seed{kOdd};
std::array<std::atomic<uint64_t>, 1024> walked_code;  // a one-hash Bloom filter
void (*free_code)(void* code);

// The hash's high bits, then the stack's id.
constexpr uint64_t kIdMask = abi::kDictionaryWords - 1;
std::array<std::atomic<uint64_t>, 16384> cache;

struct FilterBit {
  std::atomic<uint64_t>& word;
  uint64_t mask;
};

FilterBit FilterBitOf(void* code) {
  const uint64_t hash = reinterpret_cast<uint64_t>(code) * kOdd >> 48;
  return {walked_code[hash / 64], uint64_t{1} << hash % 64};
}

void OnCodeFreed(void* code) {
  const FilterBit bit = FilterBitOf(code);
  if ((bit.word.load(std::memory_order_relaxed) & bit.mask) != 0) seed += kOdd;
  free_code(code);
}

void* InnermostFrame() {
  void* thread = this_thread_state();
  if (thread == nullptr) return nullptr;
  void* frame = Field<void*>(thread, offsets.thread_frame);
  if (frame == nullptr || offsets.cframe_frame == abi::kAbsent) return frame;
  return Field<void*>(frame, offsets.cframe_frame);
}

void* CallerOf(void* frame) { return Field<void*>(frame, offsets.frame_caller); }

bool RunsPythonCode(void* frame) {
  return offsets.frame_owner == abi::kAbsent ||
         Field<uint8_t>(frame, offsets.frame_owner) < abi::kFirstInterpreterOwner;
}

char* CodeOf(void* frame) {
  char* tagged = Field<char*>(frame, offsets.frame_code);
  return tagged - (reinterpret_cast<uintptr_t>(tagged) & 3);
}

// An address that stands for the frame's code and its place in it.
char* PlaceOf(void* frame) {
  if (offsets.code_instructions != abi::kAbsent) {
    return Field<char*>(frame, offsets.frame_instruction);
  }
  // Instructions lie outside a 3.10 code object, so the index goes in the unused high bits.
  return CodeOf(frame) + (int64_t{Field<int>(frame, offsets.frame_instruction)} << 47);
}

int OffsetInCode(void* frame) {
  if (offsets.code_instructions == abi::kAbsent) {
    return Field<int>(frame, offsets.frame_instruction) * 2;
  }
  return static_cast<int>(PlaceOf(frame) - CodeOf(frame) - offsets.code_instructions);
}

using TextBuffer = std::array<char, 1024>;

std::string_view ToUtf8(void* text, TextBuffer& buffer) {
  size_t size = 0;
  const ssize_t length = text_length(text);
  for (ssize_t i = 0; i < length && size + 4 <= buffer.size(); ++i) {
    const uint32_t c = text_character(text, i);
    const int extra = c < 0x80 ? 0 : c < 0x800 ? 1 : c < 0x10000 ? 2 : 3;
    constexpr std::array<uint8_t, 4> kLead = {0, 0xc0, 0xe0, 0xf0};
    buffer[size++] = static_cast<char>(kLead[extra] | c >> (6 * extra));
    for (int k = extra - 1; k >= 0; --k) {
      buffer[size++] = static_cast<char>(0x80 | (c >> (6 * k) & 0x3f));
    }
  }
  return {buffer.data(), size};
}

bool IsLibraryFile(std::string_view path) {
  const Directory* best = nullptr;
  for (const Directory* dir = directories.load(); dir != nullptr; dir = dir->next) {
    if (path.starts_with(dir->prefix) &&
        (best == nullptr || dir->prefix.size() > best->prefix.size())) {
      best = dir;
    }
  }
  return best != nullptr && best->is_library;
}

uint32_t InternFrame(void* frame, uint32_t caller) {
  void* code = CodeOf(frame);
  if (code == nullptr || TypeOf(code) != code_type) return caller;
  const FilterBit bit = FilterBitOf(code);
  bit.word.fetch_or(bit.mask, std::memory_order_relaxed);

  TextBuffer buffer;
  abi::FrameEntry entry{};
  entry.caller = caller;
  entry.line = std::max(line_of_offset(code, OffsetInCode(frame)), 0);
  const std::string_view file = ToUtf8(Field<void*>(code, offsets.code_file), buffer);
  if (file == "__init__") return caller;  // the interpreter's shim under a specialised constructor
  entry.file = dictionary::InternName(file);
  entry.role = IsLibraryFile(file) ? abi::FrameRole::kLibrary : abi::FrameRole::kUser;
  entry.function = dictionary::InternName(ToUtf8(Field<void*>(code, offsets.code_name), buffer));
  return dictionary::InternFrame(entry);
}

[[gnu::noinline]] uint32_t InternStack(void* innermost) {
  std::array<void*, kMaxFrames> frames;
  int count = 0;
  for (void* frame = innermost; frame != nullptr && count < kMaxFrames; frame = CallerOf(frame)) {
    if (RunsPythonCode(frame)) frames[count++] = frame;
  }
  uint32_t stack = 0;
  while (count > 0) stack = InternFrame(frames[--count], stack);
  return stack;
}

uint32_t CurrentStack() {
  void* innermost = InnermostFrame();
  if (innermost == nullptr) return 0;
  uint64_t hash = seed.load(std::memory_order_relaxed);
  int count = 0;
  for (void* frame = innermost; frame != nullptr && count < kMaxFrames; frame = CallerOf(frame)) {
    if (!RunsPythonCode(frame)) continue;
    hash = (hash ^ reinterpret_cast<uint64_t>(PlaceOf(frame))) * kOdd;
    hash ^= hash >> 29;
    ++count;
  }
  std::atomic<uint64_t>& slot = cache[hash % cache.size()];
  const uint64_t cached = slot.load(std::memory_order_acquire);
  if ((cached & ~kIdMask) == (hash & ~kIdMask)) return cached & kIdMask;
  const uint32_t stack = InternStack(innermost);
  slot.store((hash & ~kIdMask) | stack, std::memory_order_release);
  return stack;
}

}  // namespace

bool StartStackWalker(int python_minor) {
  const auto* known =
      std::find_if(abi::kPythonOffsets.begin(), abi::kPythonOffsets.end(),
                   [&](const abi::PythonOffsets& row) { return row.minor == python_minor; });
  if (known == abi::kPythonOffsets.end() ||
      !FindSymbol(RTLD_DEFAULT, "PyGILState_GetThisThreadState", this_thread_state) ||
      !FindSymbol(RTLD_DEFAULT, "PyCode_Addr2Line", line_of_offset) ||
      !FindSymbol(RTLD_DEFAULT, "PyUnicode_GetLength", text_length) ||
      !FindSymbol(RTLD_DEFAULT, "PyUnicode_ReadChar", text_character) ||
      !FindSymbol(RTLD_DEFAULT, "PyCode_Type", code_type)) {
    return false;
  }
  offsets = *known;
  if (free_code == nullptr) {
    free_code = std::exchange(Field<void (*)(void*)>(code_type, abi::kTypeDealloc), OnCodeFreed);
  }
  stack_provider = CurrentStack;
  return true;
}

void StopStackWalker() { stack_provider = nullptr; }

void ClassifyDirectory(std::string_view dir, bool is_library) {
  directories = new Directory{std::string(dir), is_library, directories.load()};
  seed += kOdd;
}

}  // namespace tracerd::agent::python
