#include "agent/python/serving/await_stacks.h"

#include <algorithm>
#include <map>
#include <vector>

#include "agent/core/dictionary.h"
#include "agent/core/gate.h"
#include "agent/python/interpreter.h"
#include "agent/python/stack_walker.h"

namespace tracerd::agent::python {
namespace {

constexpr size_t kMaxDepth = 64;

struct AwaitableKind {
  std::string_view type;
  const char* frame;
  const char* awaited;
};
constexpr std::array kAwaitables = {
    AwaitableKind{"coroutine", "cr_frame", "cr_await"},
    AwaitableKind{"generator", "gi_frame", "gi_yieldfrom"},
    AwaitableKind{"async_generator", "ag_frame", "ag_await"},
};

// As Python's strings, which make a look-up several times as fast.
struct Names {
  Names() {
    for (size_t i = 0; i < kAwaitables.size(); ++i) {
      frames[i] = api.intern_text(kAwaitables[i].frame);
      awaited[i] = api.intern_text(kAwaitables[i].awaited);
    }
  }

  std::array<void*, kAwaitables.size()> frames{};
  std::array<void*, kAwaitables.size()> awaited{};
  void* coroutine = api.intern_text("_coro");
  void* is_running = api.intern_text("cr_running");
  void* exception = api.intern_text("_exception");
  void* offset = api.intern_text("f_lasti");
};

const Names& GetNames() {
  static const Names names;
  return names;
}

void* list_tasks = nullptr;

bool IsSomething(const Owned& object) { return object && object.get() != api.none; }

// The frames keep their code alive.
class Places {
 public:
  void Add(void* frame, const Owned& offset) {
    const Owned code(api.code_of_frame(frame));
    if (!offset || count_ == kMaxDepth) return;
    places_[count_++] = {code.get(), static_cast<int>(api.to_long(offset.get()))};
  }
  bool is_full() const { return count_ == kMaxDepth; }
  uint32_t Intern() const { return count_ != 0 ? InternPlaces({places_.data(), count_}) : 0; }

 private:
  std::array<CodePlace, kMaxDepth> places_;
  size_t count_ = 0;
};

// Empty for a class of the job's, which may have any name.
std::string_view NameOfBuiltInType(void* object) {
  constexpr unsigned long kIsHeapType = 1UL << 9;
  void* type = TypeOf(object);
  return (api.flags_of_type(type) & kIsHeapType) == 0 ? NameOfType(type) : "";
}

// `async for` and `async with` wait in objects whose first field is their generator.
void* Unwrapped(void* awaitable) {
  const std::string_view type = NameOfBuiltInType(awaitable);
  const bool is_wrapper = type == "async_generator_asend" || type == "async_generator_athrow" ||
                          type == "coroutine_wrapper";
  return is_wrapper ? Field<void*>(awaitable, abi::kWrappedGenerator) : awaitable;
}

void AddAwaited(void* outermost, Places& places, bool& has_ended) {
  const Names& names = GetNames();
  void* awaitable = outermost;
  while (awaitable != nullptr && !places.is_full()) {
    awaitable = Unwrapped(awaitable);
    if (awaitable == nullptr) return;
    const size_t kind =
        std::ranges::find(kAwaitables, NameOfBuiltInType(awaitable), &AwaitableKind::type) -
        kAwaitables.begin();
    if (kind == kAwaitables.size()) return;
    const Owned frame(api.attribute(awaitable, names.frames[kind]));
    has_ended = awaitable == outermost && !IsSomething(frame);
    if (!IsSomething(frame)) return;
    places.Add(frame.get(), Owned(api.attribute(frame.get(), names.offset)));
    // The one that awaits it keeps it alive.
    awaitable = Owned(api.attribute(awaitable, names.awaited[kind])).get();
  }
}

void AddTraceback(void* exception, Places& places) {
  void* entry = Owned(api.get_attribute(exception, "__traceback__")).get();
  while (entry != nullptr && entry != api.none && !places.is_full()) {
    const Owned frame(api.get_attribute(entry, "tb_frame"));
    if (frame) places.Add(frame.get(), Owned(api.get_attribute(entry, "tb_lasti")));
    entry = Owned(api.get_attribute(entry, "tb_next")).get();
  }
}

}  // namespace

TaskState LookAtTask(void* task) {
  const Names& names = GetNames();
  TaskState state;
  Places places;
  const Owned coroutine(api.attribute(task, names.coroutine));
  if (!coroutine) return state;
  // Before Python 3.13, asking a running coroutine what it awaits can crash.
  const Owned is_running(api.attribute(coroutine.get(), names.is_running));
  if (is_running && api.is_true(is_running.get()) != 0) return state;
  AddAwaited(coroutine.get(), places, state.has_ended);
  if (state.has_ended) {
    const Owned exception(api.attribute(task, names.exception));
    if (!IsSomething(exception)) return state;
    state.error = dictionary::InternCString(NameOfType(TypeOf(exception.get())));
    AddTraceback(exception.get(), places);
  }
  state.stack = places.Intern();
  return state;
}

void ListTasksWith(void* function) {
  api.add_reference(function);
  list_tasks = function;
}

void PublishTasks() {
  abi::Region* region = gate.region.load(std::memory_order_acquire);
  if (list_tasks == nullptr || region == nullptr) return;
  const Owned tasks(api.call_method(list_tasks, "__call__", nullptr));
  std::map<uint32_t, uint32_t> counts;
  for (ssize_t i = 0; IsSomething(tasks) && i < api.list_size(tasks.get()); ++i) {
    const TaskState state = LookAtTask(api.list_item(tasks.get(), i));
    if (state.stack != 0 && !state.has_ended) ++counts[state.stack];
  }
  std::vector<abi::TasksEntry> entries;
  entries.reserve(counts.size());
  for (const auto& [stack, count] : counts) entries.push_back({stack, count});
  region->header.tasks = entries.empty() ? 0 : dictionary::InternTasks(entries);
}

}  // namespace tracerd::agent::python
