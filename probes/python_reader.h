// Reads the Python stacks of another process, without stopping it.
//
// A thread can return from a frame while it is read. So every frame must point into a real code
// object. A frame that has returned or yielded has no caller, so a new root must be seen several
// times running. A stack that keeps failing is torn.
#pragma once

#include <absl/container/node_hash_map.h>

#include <optional>

#include "probes/line_table.h"
#include "probes/remote_memory.h"
#include "probes/sampling.h"
#include "proto/python_offsets.h"

namespace tracerd::probes {

struct PythonThread {
  uint32_t tid = 0;
  bool holds_gil = false;
  bool is_torn = false;
  std::vector<SampledFrame> frames;  // outermost first
  uint64_t state = 0;                // the address of its PyThreadState
};

class PythonReader {
 public:
  // Nothing if the target has no Python, or one that we do not know.
  static std::optional<PythonReader> For(const SampleTarget& target);

  std::vector<PythonThread> ReadThreads();

 private:
  struct Code {
    std::array<uint64_t, 4> identity;  // tells it from an earlier one at its address
    std::shared_ptr<const SampledFunction> function;
    LineTable lines;
  };

  PythonReader(const SampleTarget& target, const abi::PythonOffsets& offsets)
      : memory_(target.memory->get()), runtime_(target.python_runtime), offsets_(offsets) {}

  uint64_t FirstThreadState();
  uint32_t TidOf(uint64_t state);
  bool HoldsGil(uint64_t state);
  bool ReadWholeStack(uint64_t state, PythonThread& thread);
  bool ReadFrames(uint64_t state, std::vector<SampledFrame>& frames);
  const Code* ReadCode(uint64_t address);
  std::optional<std::string> ReadText(uint64_t address);

  RemoteMemory memory_;
  uint64_t runtime_;
  abi::PythonOffsets offsets_;
  uint64_t code_type_ = 0;
  absl::node_hash_map<uint64_t, Code> code_;
  size_t code_bytes_ = 0;
  absl::node_hash_map<uint32_t, const SampledFunction*> roots_;  // by tid; only compared
};

}  // namespace tracerd::probes
