// Reads a thread's frames: the calling thread's at any time, another's only with the GIL.
#pragma once

#include <algorithm>
#include <atomic>
#include <thread>

#include "agent/python/interpreter.h"

namespace tracerd::agent::python {

// The innermost are kept.
inline constexpr int kMaxFrames = 256;

inline void* Untagged(void* pointer) {
  return static_cast<char*>(pointer) - (reinterpret_cast<uintptr_t>(pointer) & 3);
}

// The first frame from `frame` outwards that runs Python code, or null.
inline void* SkipShims(void* frame) {
  while (frame != nullptr && offsets.frame_owner != abi::kAbsent &&
         Field<uint8_t>(frame, offsets.frame_owner) >= abi::kFirstInterpreterOwner) {
    frame = Field<void*>(frame, offsets.frame_caller);
  }
  return frame;
}

inline void* InnermostFrame(void* thread = api.this_thread_state()) {
  if (thread == nullptr) return nullptr;
  void* frame = Field<void*>(thread, offsets.thread_frame);
  if (frame != nullptr && offsets.cframe_frame != abi::kAbsent) {
    frame = Field<void*>(frame, offsets.cframe_frame);
  }
  return SkipShims(frame);
}

// Needs the GIL. A thread can add its state without it, and 3.11 lists one before filling it in.
inline void* FirstThread(void* interpreter) {
  void* thread = api.first_thread(interpreter);
  while (offsets.minor == 11 && thread != nullptr &&
         std::atomic_ref(Field<void*>(thread, offsets.thread_frame)).load() == nullptr) {
    std::this_thread::yield();
  }
  return thread;
}

inline void* CallerOf(void* frame) { return SkipShims(Field<void*>(frame, offsets.frame_caller)); }

inline void* CodeOf(void* frame) { return Untagged(Field<void*>(frame, offsets.frame_code)); }

// A number that stands for the frame's code and its place in it.
inline uint64_t PlaceOf(void* frame) {
  if (offsets.code_instructions != abi::kAbsent) {
    return Field<uint64_t>(frame, offsets.frame_instruction);
  }
  // Instructions lie outside a 3.10 code object, so the index goes in the unused high bits.
  return reinterpret_cast<uint64_t>(CodeOf(frame)) +
         (uint64_t{Field<uint32_t>(frame, offsets.frame_instruction)} << 47);
}

inline uint32_t LineOf(void* frame) {
  const auto code = reinterpret_cast<uint64_t>(CodeOf(frame));
  const int offset = offsets.code_instructions == abi::kAbsent
                         ? Field<int>(frame, offsets.frame_instruction) * 2
                         : static_cast<int>(PlaceOf(frame) - code - offsets.code_instructions);
  return std::max(api.line_of_offset(CodeOf(frame), offset), 0);
}

// False for the interpreter's shim under a specialised constructor.
inline bool HasSource(void* frame) {
  void* code = CodeOf(frame);
  if (code == nullptr || TypeOf(code) != api.code_type) return false;
  std::array<char, 16> buffer;
  return ToUtf8(Field<void*>(code, offsets.code_file), buffer) != "__init__";
}

// Needs the GIL. Null if there is none.
inline void* FirstArgumentOf(void* frame) {
  if (Field<int>(CodeOf(frame), offsets.code_arguments) == 0) return nullptr;
  void* first = Untagged(Field<void*>(frame, offsets.frame_locals));
  const bool is_cell = first != nullptr && TypeOf(first) == api.cell_type;
  return is_cell ? Field<void*>(first, abi::kCellContent) : first;
}

// From `innermost` outwards, those that have source.
class FrameList {
 public:
  explicit FrameList(void* innermost) {
    for (void* frame = innermost; frame != nullptr && first_ > 0; frame = CallerOf(frame)) {
      if (HasSource(frame)) frames_[--first_] = frame;
    }
  }

  // Outermost first.
  void* const* begin() const { return frames_.data() + first_; }
  void* const* end() const { return frames_.data() + frames_.size(); }

 private:
  std::array<void*, kMaxFrames> frames_;
  int first_ = kMaxFrames;
};

}  // namespace tracerd::agent::python
