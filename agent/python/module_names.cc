#include "agent/python/module_names.h"

#include <string>
#include <unordered_map>
#include <vector>

#include "agent/core/dictionary.h"
#include "agent/core/gate.h"
#include "agent/python/frames.h"

namespace tracerd::agent::python {
namespace {

// What torch.compile(model) keeps the model under. It is left out of paths.
constexpr std::string_view kCompiledModel = "_orig_mod";

struct Place {
  uint32_t model = 0;  // its serial
  uint32_t model_type = 0;
  std::string path;
};

struct Known {
  uint32_t serial = 0;
  uint32_t entry = 0;      // 0 until it is called
  uint64_t placed_at = 0;  // a schedule_stamp
  Place place;
};

void* module_class = nullptr;
uint32_t last_serial = 0;
// Any allocation of a Python object may run a collection, and so remove entries of dead modules.
auto& known_modules = *new std::unordered_map<void*, Known>;
auto& modules_by_weak_reference = *new std::unordered_map<void*, void*>;

void* OnModuleFreed(void* /*self*/, void* weak_reference) {
  if (const auto entry = modules_by_weak_reference.extract(weak_reference)) {
    known_modules.erase(entry.mapped());
    api.drop_reference(weak_reference);
  }
  return NewNone();
}

// The caller keeps `module` alive, and so the result valid.
Known& Remember(void* module) {
  const auto [entry, is_new] = known_modules.try_emplace(module);
  Known& known = entry->second;
  if (!is_new) return known;
  known.serial = ++last_serial;
  static MethodDefinition definition("module_freed", OnModuleFreed, MethodDefinition::kTakesOne);
  static void* callback = nullptr;
  if (callback == nullptr) callback = api.make_function(&definition, nullptr, nullptr);
  if (void* weak_reference = api.make_weak_reference(module, callback)) {
    modules_by_weak_reference[weak_reference] = module;
  } else {
    api.clear_error();
  }
  return known;
}

bool IsPlaced(const Known& known) { return known.placed_at == schedule_stamp.load(); }

void SetPlace(Known& known, Place place) {
  known.entry = 0;
  known.placed_at = schedule_stamp.load();
  known.place = std::move(place);
}

using Children = std::vector<std::pair<std::string, Owned>>;

Children ChildrenOf(void* module) {
  Children children;
  const Owned attributes(api.get_dict(module, nullptr));
  void* members = attributes ? api.dict_item(attributes.get(), "_modules") : nullptr;
  void* name = nullptr;
  void* child = nullptr;
  TextBuffer buffer;
  for (ssize_t at = 0; members != nullptr && api.dict_next(members, &at, &name, &child) != 0;) {
    if (IsModule(child) && IsA(name, api.text_type)) {
      children.emplace_back(ToUtf8(name, buffer), Owned::Share(child));
    }
  }
  return children;
}

// A module keeps the first place that it was found in, unless that was in a model that now turns
// out to be part of this one. So a slice of a Sequential steals no paths.
void PlaceDescendants(void* top) {
  struct Todo {
    Owned module;
    Place place;
    uint32_t absorbed_model;
  };
  std::vector<Todo> todo;
  const auto add_children = [&](void* module, const Place& place, uint32_t absorbed_model) {
    Children children = ChildrenOf(module);
    for (; !children.empty(); children.pop_back()) {
      auto& [name, child] = children.back();
      Place inner = place;
      if (name != kCompiledModel) inner.path += inner.path.empty() ? name : '.' + name;
      todo.push_back({std::move(child), std::move(inner), absorbed_model});
    }
  };
  add_children(top, Remember(top).place, 0);
  while (!todo.empty()) {
    Todo next = std::move(todo.back());
    todo.pop_back();
    Known& known = Remember(next.module.get());
    if (IsPlaced(known)) {
      if (known.place.model == next.place.model) continue;
      if (known.place.model == known.serial) next.absorbed_model = known.serial;
      if (known.place.model != next.absorbed_model) continue;
    }
    SetPlace(known, next.place);
    add_children(next.module.get(), next.place, next.absorbed_model);
  }
}

void PlaceAsModel(void* module) {
  const Children children = ChildrenOf(module);
  Known& known = Remember(module);
  const bool is_wrapper = children.size() == 1 && children.front().first == kCompiledModel;
  void* model = is_wrapper ? children.front().second.get() : module;
  Known& its = Remember(model);
  if (!IsPlaced(its)) {
    const uint32_t type = dictionary::InternCString(NameOfType(TypeOf(model)));
    SetPlace(its, {its.serial, children.empty() ? 0 : type, ""});
  }
  if (!is_wrapper) return;
  SetPlace(known, its.place);
  PlaceDescendants(model);
}

[[gnu::noinline]] Known& Discover(void* module, void* frame) {
  std::vector<Owned> callers;
  for (void* each : FrameList(frame)) {
    void* self = FirstArgumentOf(each);
    if (self != nullptr && IsModule(self) && (callers.empty() || callers.back().get() != self)) {
      callers.push_back(Owned::Share(self));
    }
  }
  callers.push_back(Owned::Share(module));
  for (const Owned& caller : callers) {
    if (!IsPlaced(Remember(caller.get()))) PlaceAsModel(caller.get());
    PlaceDescendants(caller.get());
  }
  return Remember(module);
}

}  // namespace

void SetModuleClass(void* type) {
  api.add_reference(type);
  module_class = type;
}

bool IsModule(void* object) { return module_class != nullptr && IsA(object, module_class); }

ModuleName NameModule(void* module, void* frame) {
  const auto found = known_modules.find(module);
  const bool is_ready = found != known_modules.end() && IsPlaced(found->second);
  Known& known = is_ready ? found->second : Discover(module, frame);
  if (known.entry == 0) {
    known.entry = dictionary::InternModule({dictionary::InternCString(NameOfType(TypeOf(module))),
                                            dictionary::InternName(known.place.path),
                                            known.place.model_type});
  }
  return {known.entry, abi::PackInstance(known.serial, known.place.model)};
}

}  // namespace tracerd::agent::python
