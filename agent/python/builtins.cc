#include "agent/python/builtins.h"

#include "agent/core/events.h"
#include "agent/python/interpreter.h"
#include "agent/python/module_hook.h"

namespace tracerd::agent::python {
namespace {

void* OnOptimizerStep(void* /*self*/, void* optimizer) {
  CountModuleSteps(false);
  Step(StepRule::kOptimizer, optimizer);
  return NewNone();
}

void* CallAsOp(void* self, void* arguments, void* keywords) {
  void* callable = api.tuple_item(self, 0);
  if ((ActiveSources() & (kSourceOps | kWatchSteps)) == 0) {
    return api.call(callable, arguments, keywords);
  }
  OpStart op{};
  op.name = api.to_long(api.tuple_item(self, 1));
  op.key = reinterpret_cast<uint64_t>(&op);
  op.flags = abi::kBeginOp;
  BeginOp(op);
  void* result = api.call(callable, arguments, keywords);
  EndOp(op.key, op.flags, op.scope);
  return result;
}

}  // namespace

void* MakeOptimizerStepFunction() {
  static MethodDefinition definition("optimizer_step", OnOptimizerStep,
                                     MethodDefinition::kTakesOne);
  return api.make_function(&definition, nullptr, nullptr);
}

void* MakeOpFunction(void* callable_and_name) {
  static MethodDefinition definition("kernel", CallAsOp, MethodDefinition::kTakesTupleAndDict);
  return api.make_function(&definition, callable_and_name, nullptr);
}

}  // namespace tracerd::agent::python
