// Gets what is needed to unwind one thread of another process.
//
// A blocked thread is never disturbed, as some system calls would fail with EINTR: /proc tells
// where it is. A running one is stopped with ptrace for as long as it takes to copy its stack.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "probes/sampling.h"
#include "probes/stopped_thread.h"

namespace tracerd::probes {

struct ThreadState {
  // As DWARF numbers those of x86-64.
  static constexpr int kFramePointer = 6;
  static constexpr int kStackPointer = 7;
  static constexpr int kProgramCounter = 16;

  std::array<std::optional<uint64_t>, kProgramCounter + 1> registers;
  std::string stack;  // from the stack pointer up
};

// `tid` is in our namespace. PermissionDenied with an explanation, or Aborted if the thread moved
// or ended.
absl::StatusOr<ThreadState> ReadThreadState(const SampleTarget& target, uint32_t tid);

}  // namespace tracerd::probes
