#include "agent/python/call_hooks.h"

#include "agent/core/find_symbol.h"
#include "agent/python/call_events.h"
#include "agent/python/frames.h"

namespace tracerd::agent::python {
namespace {

namespace monitoring {

// The lower ids are meant for debuggers, coverage tools and profilers such as cProfile.
constexpr std::array kFreeTools = {4, 3};
int tool = -1;

void* Enter(void* /*self*/, void* const* /*arguments*/, ssize_t /*count*/) {
  OnFunctionEnter();
  return NewNone();
}

void* Leave(void* /*self*/, void* const* /*arguments*/, ssize_t /*count*/) {
  OnFunctionLeave();
  return NewNone();
}

// The arguments are the code, an offset, the callable and its first argument.
void* Call(void* /*self*/, void* const* arguments, ssize_t count) {
  if (count == 4) OnCallEnter(arguments[2], arguments[3]);
  return NewNone();
}

void* Return(void* /*self*/, void* const* arguments, ssize_t count) {
  if (count == 4) OnCallLeave(arguments[2]);
  return NewNone();
}

template <typename... Arguments>
bool Ask(const char* method, const char* format, Arguments... arguments) {
  void* module = api.sys_attribute("monitoring");
  return module != nullptr && Owned(api.call_method(module, method, format, arguments...));
}

// The number of the event, or 0.
long Register(const char* name, MethodDefinition& definition) {
  const Owned events(api.get_attribute(api.sys_attribute("monitoring"), "events"));
  const Owned event(events ? api.get_attribute(events.get(), name) : nullptr);
  const Owned callback(api.make_function(&definition, nullptr, nullptr));
  const bool done =
      event && callback && Ask("register_callback", "iOO", tool, event.get(), callback.get());
  return done ? api.to_long(event.get()) : 0;
}

const char* Install() {
  constexpr int kFlags = MethodDefinition::kTakesArray;
  static std::array definitions = {
      MethodDefinition("PY_START", Enter, kFlags), MethodDefinition("PY_RESUME", Enter, kFlags),
      MethodDefinition("PY_THROW", Enter, kFlags), MethodDefinition("PY_RETURN", Leave, kFlags),
      MethodDefinition("PY_YIELD", Leave, kFlags), MethodDefinition("PY_UNWIND", Leave, kFlags),
      MethodDefinition("CALL", Call, kFlags),      MethodDefinition("C_RETURN", Return, kFlags),
      MethodDefinition("C_RAISE", Return, kFlags)};
  if (tool >= 0) return nullptr;
  for (const int id : kFreeTools) {
    if (tool < 0 && Ask("use_tool_id", "is", id, "tracerd")) tool = id;
  }
  if (tool < 0) return "other tools hold sys.monitoring's ids 3 and 4";
  long events = 0;
  for (MethodDefinition& definition : definitions) events |= Register(definition.name, definition);
  return Ask("set_events", "il", tool, events) ? nullptr : "sys.monitoring refused our events";
}

const char* Remove() {
  if (tool < 0) return nullptr;
  Ask("set_events", "ii", tool, 0);
  Ask("free_tool_id", "i", std::exchange(tool, -1));
  return nullptr;
}

}  // namespace monitoring

namespace profile {

using Hook = int (*)(void* object, void* frame, int what, void* argument);
enum What : uint8_t { kCall = 0, kReturn = 3, kBuiltinCall = 4 };  // the others end a built-in call

constexpr const char* kDisplaced =
    "another profiler, such as cProfile or torch's with_stack, held the profile hook of a thread, "
    "so calls are missing there. From Python 3.12 both can run at once";

int (*set_hook)(void* thread, Hook hook, void* object) = nullptr;
void* interpreter = nullptr;  // while installed

Hook HookOf(void* thread) { return Field<Hook>(thread, offsets.thread_profiler); }
int OnEvent(void* object, void* frame, int what, void* argument);

// Returns whether every thread has one of the two.
bool Replace(Hook from, Hook to) {
  bool is_everywhere = true;
  for (void* thread = FirstThread(api.main_interpreter()); thread != nullptr;
       thread = api.next_thread(thread)) {
    if (HookOf(thread) != from) {
      is_everywhere &= HookOf(thread) == to;
    } else if (set_hook(thread, to, nullptr) != 0) {
      api.clear_error();
    }
  }
  return is_everywhere;
}

int OnEvent(void* /*object*/, void* /*frame*/, int what, void* argument) {
  switch (what) {
    case kCall:
      OnFunctionEnter();
      break;
    case kReturn:
      OnFunctionLeave();
      break;
    case kBuiltinCall:
      OnCallEnter(argument, nullptr);
      break;
    default:
      OnCallLeave(argument);
      // A new thread's state is first in the list when the call that started it returns.
      if (interpreter != nullptr && HookOf(api.first_thread(interpreter)) == nullptr) [[unlikely]] {
        Replace(nullptr, OnEvent);
      }
  }
  return 0;
}

const char* Install() {
  if (!FindSymbol(RTLD_DEFAULT, "_PyEval_SetProfile", set_hook)) return "there is no profile hook";
  interpreter = api.main_interpreter();
  return Replace(nullptr, OnEvent) ? nullptr : kDisplaced;
}

bool HasHookWherePythonRuns() {
  for (void* thread = FirstThread(api.main_interpreter()); thread != nullptr;
       thread = api.next_thread(thread)) {
    const bool is_main = api.next_thread(thread) == nullptr;
    if (HookOf(thread) != OnEvent && (is_main || InnermostFrame(thread) != nullptr)) return false;
  }
  return true;
}

const char* Remove() {
  if (std::exchange(interpreter, nullptr) == nullptr) return nullptr;
  const bool was_everywhere = HasHookWherePythonRuns();
  Replace(OnEvent, nullptr);
  return was_everywhere ? nullptr : kDisplaced;
}

}  // namespace profile

constexpr int kFirstWithMonitoring = 12;

}  // namespace

const char* InstallCallHooks() {
  return offsets.minor >= kFirstWithMonitoring ? monitoring::Install() : profile::Install();
}

const char* RemoveCallHooks() {
  return offsets.minor >= kFirstWithMonitoring ? monitoring::Remove() : profile::Remove();
}

}  // namespace tracerd::agent::python
