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

// With the GIL.
void* (*get_attribute)(void* object, const char* name) = nullptr;
int (*is_true)(void* object) = nullptr;
void (*clear_error)() = nullptr;
void (*drop_reference)(void* object) = nullptr;
void* last_model = nullptr;
int calls_to_ignore = 0;

bool HasAny(void* module, const char* attribute) {
  void* members = get_attribute(module, attribute);
  const int answer = members != nullptr ? is_true(members) : -1;
  if (answer < 0) clear_error();
  drop_reference(members);
  return answer > 0;
}

// Losses and image transforms are modules too, but hold nothing.
bool IsModel(void* module) {
  if (module != last_model && !HasAny(module, "_modules") && !HasAny(module, "_parameters")) {
    return false;
  }
  last_model = module;
  return true;
}

void* CallModule(void* function, void* const* args, size_t count, void* keywords) {
  ++depth;
  void* result = original(function, args, count, keywords);
  const bool has_self = (count << 1) != 0;  // the top bit is a flag
  if (--depth != 0 || result == nullptr || !has_self || !IsModel(args[0])) return result;
  if (calls_to_ignore > 0) {
    --calls_to_ignore;
  } else {
    Step(StepRule::kModule, args[0]);
  }
  return result;
}

void* none = nullptr;
void (*add_reference)(void* object) = nullptr;

void* OnOptimizerStep(void* /*self*/, void* optimizer) {
  WatchModuleCalls(nullptr);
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
  if (function == nullptr || !FindSymbol(RTLD_DEFAULT, "PyObject_GetAttrString", get_attribute) ||
      !FindSymbol(RTLD_DEFAULT, "PyObject_IsTrue", is_true) ||
      !FindSymbol(RTLD_DEFAULT, "PyErr_Clear", clear_error) ||
      !FindSymbol(RTLD_DEFAULT, "Py_DecRef", drop_reference)) {
    return;
  }
  const auto offset = Field<ptrdiff_t>(TypeOf(function), abi::kTypeVectorcallOffset);
  if (offset <= 0) return;
  patched = &Field<Vectorcall>(function, offset);
  original = std::exchange(*patched, CallModule);
}

void IgnoreModuleCalls(int count) { calls_to_ignore = count; }

void* MakeOptimizerStepFunction() {
  static MethodDefinition definition{"optimizer_step", OnOptimizerStep, kTakesOneArgument, nullptr};
  void* (*make_function)(MethodDefinition*, void* self, void* module) = nullptr;
  const bool found = FindSymbol(RTLD_DEFAULT, "PyCFunction_NewEx", make_function) &&
                     FindSymbol(RTLD_DEFAULT, "Py_IncRef", add_reference) &&
                     FindSymbol(RTLD_DEFAULT, "_Py_NoneStruct", none);
  return found ? make_function(&definition, nullptr, nullptr) : nullptr;
}

}  // namespace tracerd::agent::python
