#include "trace/import/kineto_origins.h"

#include "trace/model/origin_text.h"

namespace tracerd::importer::kineto {

void Origins::Describe(const RawEvent& raw, model::Event& event) {
  if (event.kind == model::EventKind::kPython) call_names_.try_emplace(event.name, raw.name);
  if (event.kind == model::EventKind::kModule) event.module = InternCalled(raw);
  if (event.kind != model::EventKind::kOp && event.kind != model::EventKind::kMemory) return;
  if (!raw.call_stack.empty() || !raw.stack_trace.empty()) {
    const auto [known, is_new] =
        stacks_.try_emplace(raw.call_stack + '\0' + raw.node_name + '\0' + raw.stack_trace);
    if (is_new) known->second = model::InternCallStack(builder_, raw.call_stack);
    if (is_new && !raw.stack_trace.empty()) {
      known->second = model::InternNode(builder_, known->second, raw.node_name, raw.stack_trace);
    }
    event.stack = known->second;
  }
  event.module = model::InternModules(builder_, 0, raw.module_hierarchy);
}

// Only our own exports have paths. In others, the chain of numbered names serves as one.
model::ModuleId Origins::InternCalled(const RawEvent& raw) {
  const std::string label = raw.name.substr(model::kineto::kModulePrefix.size());
  const model::StringId type = builder_.Intern(label.substr(0, label.rfind('_')));
  if (!raw.model.empty()) {
    return builder_.Intern(
        model::Module{0, builder_.Intern(raw.model), builder_.InternPath(raw.module_path), type});
  }
  return builder_.Intern(model::Module{0, 0, builder_.InternPath(label), type});
}

model::ModuleId Origins::PlaceUnder(model::ModuleId caller, model::ModuleId alone) {
  model::Module module = builder_.module(alone);
  module.caller = caller;
  if (module.model == 0 && caller == 0) {
    module.model = std::exchange(module.path, 0);
  } else if (module.model == 0) {
    const std::string outer = builder_.PathOf(caller);
    module.model = builder_.module(caller).model;
    module.path = builder_.InternPath(model::JoinPath(outer, builder_.PathOf(alone)));
  }
  return builder_.Intern(module);
}

void Origins::BeginThread() {
  calls_ = {{INT64_MAX, 0, 0, 0}};
  spans_ = {{INT64_MAX, {}, 0}};
}

void Origins::Nest(model::Event& event) {
  // A user span begins inside Python calls that end before it does.
  const int64_t end = event.kind == model::EventKind::kSpan ? event.start : event.end;
  while (calls_.back().end < end) calls_.pop_back();
  OpenCall call = calls_.back();
  if (model::IsPythonCall(event.kind)) {
    event.link = call.id;
    if (event.kind == model::EventKind::kModule) {
      call.module = event.module = PlaceUnder(call.module, event.module);
    } else {
      const auto [frame, is_new] = call_frames_.try_emplace(std::pair(call.stack, event.name));
      if (is_new) frame->second = model::InternCall(builder_, call.stack, call_names_[event.name]);
      call.stack = frame->second;
    }
    calls_.push_back({event.end, event.id, call.stack, call.module});
    return;
  }
  if (!model::IsHostSpan(event.kind) && event.kind != model::EventKind::kMemory) return;
  while (!event.Has(model::Event::kAsync) && spans_.back().end < event.end) spans_.pop_back();
  const OpenSpan outer = spans_.back();
  if (event.kind != model::EventKind::kSpan && event.stack == 0) {
    event.stack = call.stack != outer.call_stack ? call.stack : outer.context.stack;
  }
  if (event.kind == model::EventKind::kMemory) {
    event.module = outer.context.ModuleUnder(call.module);
  } else if (!event.Has(model::Event::kAsync)) {
    spans_.push_back({event.end, outer.context.Enter(event, call.module),
                      event.kind == model::EventKind::kOp ? call.stack : outer.call_stack});
  }
}

}  // namespace tracerd::importer::kineto
