#include "agent/python/module_calls.h"

#include <utility>

#include "agent/core/agent.h"
#include "agent/core/ring_writer.h"
#include "agent/python/interpreter.h"

namespace tracerd::agent::python {
namespace {

using Vectorcall = void* (*)(void* function, void* const* args, size_t count, void* keywords);

Vectorcall* patched = nullptr;
Vectorcall original = nullptr;
TRACERD_THREAD_LOCAL int depth = 0;

void* CallModule(void* function, void* const* args, size_t count, void* keywords) {
  const bool has_self = (count << 1) != 0;  // the top bit is a flag
  const void* module = has_self ? args[0] : nullptr;
  ++depth;
  void* result = original(function, args, count, keywords);
  if (--depth == 0 && result != nullptr) Step(StepRule::kModule, module);
  return result;
}

}  // namespace

void WatchModuleCalls(void* function) {
  if (patched != nullptr) *std::exchange(patched, nullptr) = original;
  if (function == nullptr) return;
  const auto offset = Field<ptrdiff_t>(TypeOf(function), abi::kTypeVectorcallOffset);
  if (offset <= 0) return;
  patched = &Field<Vectorcall>(function, offset);
  original = std::exchange(*patched, CallModule);
}

}  // namespace tracerd::agent::python
