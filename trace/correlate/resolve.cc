#include "trace/correlate/resolve.h"

#include <absl/strings/numbers.h>

#include <algorithm>

#include "trace/model/code_roles.h"
#include "trace/model/origin_text.h"

namespace tracerd::correlate {
namespace {

struct Origin {
  model::FrameId stack = 0;
  model::ModuleId module = 0;
};

class Resolver {
 public:
  Resolver(store::Trace& trace, const model::DebugInfo& supplied) {
    model::TraceBuilder tables;
    const auto intern = [&](const model::OriginText& text, std::string_view node, bool is_node) {
      const bool has_stack = is_node || !text.stack_trace.empty();
      return Origin{has_stack ? model::InternNode(tables, 0, node, text.stack_trace) : 0,
                    model::InternModules(tables, 0, text.module)};
    };
    const auto add_handles = [&](const std::map<std::string, model::OriginText>& known,
                                 uint32_t process) {
      for (const auto& [digits, text] : known) {
        if (int64_t handle = 0; absl::SimpleAtoi(digits, &handle)) {
          handles_[{process, handle}] = intern(text, "", false);
        }
      }
    };
    add_handles(supplied.handles, kAnyProcess);
    for (uint32_t process = 0; process < trace.processes().size(); ++process) {
      add_handles(trace.processes()[process].debug_handles, process);
    }
    for (const auto& [key, node] : supplied.nodes) {
      nodes_[key] = intern(node, node.name.empty() ? key : node.name, true);
    }
    for (model::StringId id = 0; id < trace.strings().size(); ++id) {
      if (const auto node = model::GraphNodeOf(trace.strings()[id])) markers_[id] = *node;
    }
    for (const model::Track& track : trace.tracks()) processes_.push_back(track.process);
    shift_ = trace.Extend(tables.TakeBatch());
  }

  void operator()(model::EventBlock& block) const {
    struct Open {
      int64_t end;
      Origin origin;
      std::string_view graph;  // the generated file, whose markers give node indexes
    };
    std::vector<Open> open = {{INT64_MAX, {}, {}}};
    for (model::Event& event : block.events) {
      const bool is_span = model::IsHostSpan(event.kind);
      if ((!is_span && event.kind != model::EventKind::kMemory) || event.Has(model::Event::kAsync))
        continue;
      while (open.back().end < event.end) open.pop_back();
      Open inner{event.end, open.back().origin, open.back().graph};
      if (const Origin* own = is_span ? Find(event, block.track, inner.graph) : nullptr) {
        inner.origin = *own;
      }
      if (inner.origin.stack != 0) event.stack = inner.origin.stack + shift_.frames;
      if (inner.origin.module != 0) event.module = inner.origin.module + shift_.modules;
      if (is_span) open.push_back(inner);
    }
  }

 private:
  static constexpr uint32_t kAnyProcess = UINT32_MAX;

  const Origin* Find(const model::Event& span, uint32_t track, std::string_view& graph) const {
    if (span.Has(model::Event::kHasHandle)) {
      for (const uint32_t process : {kAnyProcess, processes_[track]}) {
        const auto known = handles_.find(std::pair(process, span.debug_handle()));
        if (known != handles_.end()) return &known->second;
      }
    }
    const auto marker = markers_.find(span.name);
    if (marker == markers_.end()) return nullptr;
    if (model::IsPythonFile(marker->second)) graph = marker->second;
    auto known = nodes_.find(std::string(graph) + ':' + marker->second);
    if (known == nodes_.end()) known = nodes_.find(marker->second);
    return known != nodes_.end() ? &known->second : nullptr;
  }

  absl::flat_hash_map<std::pair<uint32_t, int64_t>, Origin> handles_;
  absl::flat_hash_map<std::string, Origin> nodes_;
  absl::flat_hash_map<model::StringId, std::string> markers_;
  std::vector<uint32_t> processes_;  // by track
  store::Trace::Shift shift_{};
};

}  // namespace

void Resolve(store::Trace& trace, const model::DebugInfo& supplied) {
  const auto has_handles = [](const model::Process& process) {
    return !process.debug_handles.empty();
  };
  if (supplied.handles.empty() && supplied.nodes.empty() &&
      std::none_of(trace.processes().begin(), trace.processes().end(), has_handles)) {
    return;
  }
  trace.Amend(Resolver(trace, supplied));
}

}  // namespace tracerd::correlate
