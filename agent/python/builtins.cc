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

void* CallIfListed(void* self, void* arguments, void* keywords) {
  if (api.tuple_size(arguments) == 0) return NewNone();
  const Owned is_listed(api.call_method(api.tuple_item(self, 0), "__contains__", "(O)",
                                        api.tuple_item(arguments, 0)));
  if (!is_listed || api.is_true(is_listed.get()) == 0) return NewNone();
  return api.call(api.tuple_item(self, 1), arguments, keywords);
}

// The young generations are collected thousands of times a second, and pause nothing.
constexpr int64_t kShortestGcNs = 1'000'000;

// With the GIL. Collections never overlap.
uint64_t gc_stamp = 0;
int64_t gc_began = 0;

// The arguments are "start" or "stop", and a dict.
void* OnGarbageCollection(void* /*self*/, void* const* arguments, ssize_t count) {
  const int64_t began = std::exchange(gc_began, 0);
  if ((gate.sources.load(std::memory_order_relaxed) & kSourceSpans) == 0 || count != 2)
    return NewNone();
  const int64_t now = abi::ReadClockNs(CLOCK_MONOTONIC);
  if (api.text_length(arguments[0]) == std::ssize(std::string_view("start"))) {
    gc_stamp = Stamp();
    gc_began = now;
  } else if (began != 0 && now - began >= kShortestGcNs) {
    const uint64_t end = Stamp();
    const uint32_t stack = PythonStack();
    void* generation = api.dict_item(arguments[1], "generation");
    const uint8_t flags = generation != nullptr ? api.to_long(generation) : 0;
    this_thread_ring.Write(4, IfDropped::kCounted, [&](abi::Word* record) {
      record[0] = abi::PackHead(abi::RecordType::kGarbageCollection, 4, flags);
      record[1] = gc_stamp;
      record[2] = end;
      record[3] = stack;
    });
  }
  return NewNone();
}

}  // namespace

void* MakeGcCallback() {
  static MethodDefinition definition("tracerd_gc_callback", OnGarbageCollection,
                                     MethodDefinition::kTakesArray);
  return api.make_function(&definition, nullptr, nullptr);
}

void* MakeOptimizerStepFunction() {
  static MethodDefinition definition("optimizer_step", OnOptimizerStep,
                                     MethodDefinition::kTakesOne);
  return api.make_function(&definition, nullptr, nullptr);
}

void* MakeFilteredFunction(void* container_and_callable) {
  static MethodDefinition definition("find_spec", CallIfListed,
                                     MethodDefinition::kTakesTupleAndDict);
  return api.make_function(&definition, container_and_callable, nullptr);
}

void* MakeOpFunction(void* callable_and_name) {
  static MethodDefinition definition("kernel", CallAsOp, MethodDefinition::kTakesTupleAndDict);
  return api.make_function(&definition, callable_and_name, nullptr);
}

}  // namespace tracerd::agent::python
