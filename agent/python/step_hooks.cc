#include "agent/python/step_hooks.h"

#include <utility>

#include "agent/core/agent.h"
#include "agent/core/find_symbol.h"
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

void* none = nullptr;
void (*add_reference)(void* object) = nullptr;

void* OnOptimizerStep(void* /*self*/, void* optimizer) {
  Step(StepRule::kOptimizer, optimizer);
  add_reference(none);
  return none;
}

// PyMethodDef, of the stable ABI.
struct MethodDefinition {
  const char* name;
  void* (*function)(void* self, void* argument);
  int flags;
  const char* documentation;
};
constexpr int kTakesOneArgument = 0x8;  // METH_O

}  // namespace

void WatchModuleCalls(void* function) {
  if (patched != nullptr) *std::exchange(patched, nullptr) = original;
  if (function == nullptr) return;
  const auto offset = Field<ptrdiff_t>(TypeOf(function), abi::kTypeVectorcallOffset);
  if (offset <= 0) return;
  patched = &Field<Vectorcall>(function, offset);
  original = std::exchange(*patched, CallModule);
}

void* MakeOptimizerStepFunction() {
  static MethodDefinition definition{"optimizer_step", OnOptimizerStep, kTakesOneArgument, nullptr};
  void* (*make_function)(MethodDefinition*, void* self, void* module) = nullptr;
  const bool found = FindSymbol(RTLD_DEFAULT, "PyCFunction_NewEx", make_function) &&
                     FindSymbol(RTLD_DEFAULT, "Py_IncRef", add_reference) &&
                     FindSymbol(RTLD_DEFAULT, "_Py_NoneStruct", none);
  return found ? make_function(&definition, nullptr, nullptr) : nullptr;
}

}  // namespace tracerd::agent::python
