// What one look at a process finds.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "probes/machine_reader.h"
#include "trace/model/thread_states.h"

namespace tracerd::probes {

struct SampledFunction {
  std::string file;  // for native code, its library
  std::string name;
  bool is_library = false;
};

struct SampledFrame {
  std::shared_ptr<const SampledFunction> function;
  uint32_t line = 0;  // 0 for native code

  bool operator==(const SampledFrame&) const = default;
};

// Outermost first, and never null. Equal stacks are usually one object.
using SampledStack = std::shared_ptr<const std::vector<SampledFrame>>;

inline bool AreEqual(const SampledStack& a, const SampledStack& b) { return a == b || *a == *b; }

struct ThreadSample {
  uint32_t tid = 0;  // as the process sees it
  std::string name;
  SampledStack stack;
  bool is_running = false;
  bool holds_gil = false;
  model::Wait wait = model::Wait::kNone;
  // Since the sample before. The kernel counts a wait for a core only once it is over.
  int64_t run_time = 0;
  int64_t core_wait = 0;
  double page_faults_per_ns = 0;  // at this moment
};

struct Usage {
  int64_t cpu_ns = 0;
  uint64_t resident_bytes = 0;
  // Only the process's own user may read these.
  std::optional<uint64_t> read_bytes;
  std::optional<uint64_t> written_bytes;
  uint64_t major_faults = 0;
  MachineState machine{};
};

struct Sampling {
  // The sampling stands for this stretch of CLOCK_MONOTONIC, at whose end it was taken.
  int64_t since = 0;
  int64_t time = 0;
  std::vector<ThreadSample> threads;
  std::vector<uint32_t> torn;  // the tids whose stacks changed too fast to be read
  std::optional<Usage> usage;
};

// The address and the version are the process's word, and untrusted.
struct SampleTarget {
  int32_t pid = 0;
  std::shared_ptr<const UniqueFd> memory;  // its /proc/PID/mem
  uint64_t python_runtime = 0;             // the address of _PyRuntime; 0 without Python
  uint32_t python_minor = 0;

  // False once it has ended or called exec. Until then, address 0 gives an error and not the end.
  bool HasItsMemory() const {
    char byte = 0;
    return memory && pread(memory->get(), &byte, 1, 0) != 0;
  }
};

}  // namespace tracerd::probes
