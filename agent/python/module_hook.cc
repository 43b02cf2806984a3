#include "agent/python/module_hook.h"

#include <atomic>

#include "agent/core/agent.h"
#include "agent/core/ring_writer.h"
#include "agent/core/switches.h"
#include "agent/python/call_events.h"
#include "agent/python/interpreter.h"

namespace tracerd::agent::python {
namespace {

using Vectorcall = void* (*)(void* function, void* const* args, size_t count, void* keywords);

std::atomic<Vectorcall*> entry_point = nullptr;
Vectorcall original = nullptr;
std::atomic<bool> records = false;
std::atomic<bool> counts_steps = false;
TRACERD_THREAD_LOCAL int depth = 0;

// With the GIL.
void* last_model = nullptr;
int calls_to_ignore = 0;

bool HasAny(void* module, const char* attribute) {
  const Owned members(api.get_attribute(module, attribute));
  const int answer = members ? api.is_true(members.get()) : 0;
  if (answer < 0) api.clear_error();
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
  const bool has_self = (count << 1) != 0;  // the top bit is a flag
  if (records.load(std::memory_order_relaxed) && has_self) OnModuleEnter(args[0]);
  ++depth;
  void* result = original(function, args, count, keywords);
  --depth;
  if (records.load(std::memory_order_relaxed) && has_self) OnModuleLeave();
  if (depth != 0 || !counts_steps || result == nullptr || !has_self || !IsModel(args[0])) {
    return result;
  }
  if (calls_to_ignore > 0) {
    --calls_to_ignore;
  } else {
    Step(StepRule::kModule, args[0]);
  }
  return result;
}

// Two threads may be here at once, so each checks that what it stored is still right.
void UpdateEntryPoint() {
  Vectorcall* slot = entry_point;
  const auto wanted = [] { return records || counts_steps ? CallModule : original; };
  while (slot != nullptr && std::atomic_ref(*slot).load() != wanted()) {
    std::atomic_ref(*slot).store(wanted());
  }
}

}  // namespace

void SetModuleCallFunction(void* function) {
  const auto offset = Field<ptrdiff_t>(TypeOf(function), abi::kTypeVectorcallOffset);
  if (offset <= 0 || entry_point != nullptr) return;
  original = Field<Vectorcall>(function, offset);
  entry_point = &Field<Vectorcall>(function, offset);
  UpdateEntryPoint();
  SwitchSources(kSourceModules, true);
}

void RecordModuleCalls(bool on) {
  records = on;
  UpdateEntryPoint();
}

void CountModuleSteps(bool on) {
  counts_steps = on;
  UpdateEntryPoint();
}

void IgnoreModuleSteps(int count) { calls_to_ignore = count; }

}  // namespace tracerd::agent::python
