#include "agent/python/call_events.h"

#include <pthread.h>

#include <cstdio>
#include <map>
#include <string>
#include <vector>

#include "agent/core/dictionary.h"
#include "agent/core/events.h"
#include "agent/core/guest.h"
#include "agent/python/frames.h"
#include "agent/python/known_code.h"
#include "agent/python/module_names.h"

namespace tracerd::agent::python {
namespace {

using abi::CallKind;
using abi::Word;

struct CallSite {
  uint64_t hash;
  uint32_t name;
  uint32_t caller;
};

// A bucket is a cache line, newest first.
alignas(64) std::array<std::array<CallSite, 4>, 4096> call_sites;
void* module_call_code = nullptr;
uint64_t tracing_started = 0;

struct ThreadCalls {
  uint64_t schedule_stamp = 0;
  uint32_t gaps = 0;
  bool has_functions = false;
};
TRACERD_THREAD_LOCAL ThreadCalls synced;

uint32_t KeyOf(const void* address) { return reinterpret_cast<uint64_t>(address) >> 3; }

uint32_t InternFunctionName(void* code) {
  MarkCached(code);
  TextBuffer buffer;
  std::string name(TrimPath(ToUtf8(Field<void*>(code, offsets.code_file), buffer)));
  name += '(' + std::to_string(Field<int>(code, offsets.code_first_line)) + "): ";
  return dictionary::InternName(name.append(ToUtf8(Field<void*>(code, offsets.code_name), buffer)));
}

// The builtin's repr, with the first `self` that was seen: a name for each `self` would soon fill
// the dictionary.
uint32_t InternBuiltinName(const MethodDefinition* definition, void* self) {
  static auto& names = *new std::map<std::pair<std::string, std::string>, uint32_t>;
  const bool is_function = self == nullptr || IsA(self, api.module_type);
  const char* type = is_function ? "" : NameOfType(TypeOf(self));
  uint32_t& name = names[{definition->name, type}];
  if (name != 0) return name;
  std::array<char, 512> text;
  if (is_function) {
    std::snprintf(text.data(), text.size(), "<built-in function %s>", definition->name);
  } else {
    std::snprintf(text.data(), text.size(), "<built-in method %s of %s object at %p>",
                  definition->name, type, self);
  }
  return name = dictionary::InternName(text.data());
}

uint32_t InternCaller(void* frame) {
  while (frame != nullptr && !HasSource(frame)) frame = CallerOf(frame);
  if (frame == nullptr) return 0;
  MarkCached(CodeOf(frame));
  TextBuffer buffer;
  const std::string_view file = ToUtf8(Field<void*>(CodeOf(frame), offsets.code_file), buffer);
  return dictionary::InternFrame(
      {0, dictionary::InternName(TrimPath(file)), 0, LineOf(frame), abi::FrameRole::kLibrary});
}

template <typename InternName>
[[gnu::always_inline]] inline CallSite FindSite(uint64_t callee, void* caller, InternName intern) {
  const uint64_t hash = Mix(Mix(cache_seed.load(std::memory_order_relaxed), callee),
                            caller != nullptr ? PlaceOf(caller) : 0);
  std::array<CallSite, 4>& bucket = call_sites[hash % call_sites.size()];
  for (const CallSite& site : bucket) {
    if (site.hash == hash) return site;
  }
  const ErrnoSaver saver;
  const CallSite site{hash, intern(), InternCaller(caller)};
  std::shift_right(bucket.begin(), bucket.end(), 1);
  return bucket.front() = site;
}

// A kEnter record without its stamp.
struct Call {
  Word head;
  Word call;
  Word instance;

  Call(CallKind kind, uint32_t name, uint32_t key, uint32_t caller, Word its_instance = 0)
      : head(abi::PackHead(abi::RecordType::kEnter, kind == CallKind::kModule ? 4 : 3,
                           static_cast<uint8_t>(kind), name)),
        call(abi::PackCall(key, caller)),
        instance(its_instance) {}
};

void* ModuleCalledBy(void* frame) {
  void* self = CodeOf(frame) == module_call_code ? FirstArgumentOf(frame) : nullptr;
  return self != nullptr && IsModule(self) ? self : nullptr;
}

[[gnu::always_inline]] inline Call DescribeFrame(void* frame) {
  void* code = CodeOf(frame);
  const CallSite site = FindSite(reinterpret_cast<uint64_t>(code), CallerOf(frame),
                                 [&] { return InternFunctionName(code); });
  if (void* module = ModuleCalledBy(frame)) {
    const ModuleName name = NameModule(module, frame);
    return {CallKind::kModule, name.entry, 0, site.caller, name.instance};
  }
  return {CallKind::kFunction, site.name, KeyOf(code), site.caller};
}

[[gnu::always_inline]] inline void WriteEnter(const Call& call) {
  const uint32_t words = abi::WordsOf(call.head);
  this_thread_ring.Write(words, IfDropped::kCounted, [&](Word* record) {
    record[0] = call.head;
    record[2] = call.call;
    if (words > 3) record[3] = call.instance;
    record[1] = Stamp();
  });
}

[[gnu::always_inline]] inline void WriteLeave(CallKind kind, uint32_t key) {
  this_thread_ring.Write(2, IfDropped::kNotCounted, [&](Word* record) {
    record[0] = abi::PackHead(abi::RecordType::kLeave, 2, static_cast<uint8_t>(kind), key);
    record[1] = Stamp();
  });
}

void WriteRunning(uint64_t stamp, uint32_t tid, void* innermost) {
  std::vector<Word> words = {0, stamp, tid};
  for (void* frame : FrameList(innermost)) {
    const Call call = DescribeFrame(frame);
    words.insert(words.end(), {call.head, call.call, call.instance});
  }
  words[0] = abi::PackHead(abi::RecordType::kRunning, words.size());
  this_thread_ring.Write(words.size(), IfDropped::kNotCounted,
                         [&](Word* record) { std::copy(words.begin(), words.end(), record); });
}

[[gnu::noinline]] void Resync(void* innermost, bool has_functions) {
  const ErrnoSaver saver;
  const uint64_t since = schedule_stamp.load();
  const ThreadCalls before = std::exchange(synced, {since, this_thread_ring.gaps(), has_functions});
  if (!has_functions && !before.has_functions) return;
  // A thread that has missed nothing since tracing began has run these frames since then.
  const bool is_unmoved = before.schedule_stamp != since;
  WriteRunning(is_unmoved ? std::max(since, tracing_started) : Stamp(), 0, innermost);
}

[[gnu::always_inline]] inline bool IsInSync() {
  return synced.schedule_stamp == schedule_stamp.load(std::memory_order_relaxed) &&
         synced.gaps == this_thread_ring.gaps();
}

bool TracesFunctions() { return (ActiveSources() & kSourcePython) != 0; }
bool TracesOnlyModules() {
  return (ActiveSources() & (kSourceModules | kSourcePython)) == kSourceModules;
}

// pybind11's methods are built-ins inside bound methods, which 3.12 reports as they are.
void* Unwrapped(void* callable) {
  return TypeOf(callable) == api.method_type ? Field<void*>(callable, abi::kMethodFunction)
                                             : callable;
}

const MethodDefinition* DefinitionOf(void* callable) {
  void* type = TypeOf(callable);
  if (type == api.builtin_type || type == api.builtin_method_type) {
    return Field<const MethodDefinition*>(callable, abi::kBuiltinDefinition);
  }
  if (type != api.descriptor_type) return nullptr;
  return Field<const MethodDefinition*>(callable, abi::kDescriptorDefinition);
}

uint32_t NativeIdOf(void* thread) {
  const auto id = Field<uint64_t>(thread, offsets.thread_id);
  if (offsets.minor > 10) return id;
  // The kernel's id is encoded in that of the thread's clock.
  clockid_t clock = 0;
  return pthread_getcpuclockid(id, &clock) == 0 ? ~clock >> 3 : 0;
}

}  // namespace

void SetModuleCallCode(void* code) {
  api.add_reference(code);
  module_call_code = code;
}

void OnFunctionEnter() {
  void* frame = InnermostFrame();
  if (!TracesFunctions() || frame == nullptr) return;
  if (!IsInSync()) [[unlikely]] {
    Resync(CallerOf(frame), true);
  }
  WriteEnter(DescribeFrame(frame));
}

void OnFunctionLeave() {
  void* frame = InnermostFrame();
  if (!TracesFunctions() || frame == nullptr) return;
  if (!IsInSync()) [[unlikely]] {
    Resync(frame, true);
  }
  if (ModuleCalledBy(frame) != nullptr) return WriteLeave(CallKind::kModule, 0);
  WriteLeave(CallKind::kFunction, KeyOf(CodeOf(frame)));
}

void OnCallEnter(void* callable, void* first) {
  if (TypeOf(callable) == api.method_type) first = Field<void*>(callable, abi::kMethodSelf);
  callable = Unwrapped(callable);
  const MethodDefinition* definition = DefinitionOf(callable);
  if (definition == nullptr || !TracesFunctions()) return;
  void* frame = InnermostFrame();
  if (!IsInSync()) [[unlikely]] {
    Resync(frame, true);
  }
  const bool is_bound = TypeOf(callable) != api.descriptor_type;
  void* self = is_bound ? Field<void*>(callable, abi::kBuiltinSelf) : first;
  const auto type = reinterpret_cast<uint64_t>(self != nullptr ? TypeOf(self) : nullptr);
  const CallSite site = FindSite(reinterpret_cast<uint64_t>(definition) ^ type << 16, frame,
                                 [&] { return InternBuiltinName(definition, self); });
  WriteEnter({CallKind::kBuiltin, site.name, KeyOf(definition), site.caller});
}

void OnCallLeave(void* callable) {
  const MethodDefinition* definition = DefinitionOf(Unwrapped(callable));
  if (definition == nullptr || !TracesFunctions()) return;
  if (!IsInSync()) [[unlikely]] {
    Resync(InnermostFrame(), true);
  }
  WriteLeave(CallKind::kBuiltin, KeyOf(definition));
}

void OnModuleEnter(void* module) {
  if (!TracesOnlyModules() || !IsModule(module)) return;
  // Running modules are not listed, since their ends may not be seen.
  if (!IsInSync()) Resync(nullptr, false);
  const ModuleName name = NameModule(module, InnermostFrame());
  WriteEnter({CallKind::kModule, name.entry, 0, 0, name.instance});
}

void OnModuleLeave() {
  if (TracesOnlyModules()) WriteLeave(CallKind::kModule, 0);
}

void OnTracingStarted() {
  tracing_started = Stamp();
  // With no collection, no Python code runs, and so no thread moves or ends meanwhile.
  const bool was_collecting = api.stop_collecting() != 0;
  for (void* thread = FirstThread(api.main_interpreter()); thread != nullptr;
       thread = api.next_thread(thread)) {
    void* frame = InnermostFrame(thread);
    const uint32_t tid = frame != nullptr ? NativeIdOf(thread) : 0;
    if (tid != 0) WriteRunning(tracing_started, tid, frame);
  }
  if (was_collecting) api.start_collecting();
}

}  // namespace tracerd::agent::python
