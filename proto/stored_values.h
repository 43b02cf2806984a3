// Values that an agent writes and a `.trd` file stores unchanged. The rest of the wire format may
// change between releases, but these may only be added to.
#pragma once

#include <cstdint>

namespace tracerd::abi {

enum class FrameRole : uint32_t {
  kUser,
  kLibrary,  // torch, generated code, the standard library or tracerd
  kNode,     // an FX node: `function` is its name, if any, and `file` the text of its stack_trace
  kModules,  // `function` lists the modules that traced code came from, as "name(Class)." each
};

enum class RequestKind : uint8_t {
  kHttp,
  kOwn,         // the job marked it
  kEngine,      // an LLM engine's scheduler has it
  kGeneration,  // a call of a model's generate(), which counts only as part of another request
};

// Autograd numbers nodes per thread. `thread` is torch's id of the thread that ran the forward op.
constexpr uint64_t PackSequence(uint64_t thread, uint64_t number) {
  return thread << 40 | (number & ((uint64_t{1} << 40) - 1));
}
constexpr uint32_t SequenceThread(uint64_t sequence) { return sequence >> 40; }
constexpr uint64_t SequenceNumber(uint64_t sequence) {
  return sequence & ((uint64_t{1} << 40) - 1);
}

}  // namespace tracerd::abi
