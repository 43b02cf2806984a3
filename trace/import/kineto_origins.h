// Finds the stack and module of imported events: from their arguments, or else from the Python and
// module calls around them.
#pragma once

#include <string>
#include <vector>

#include "trace/import/kineto_event.h"
#include "trace/model/block_builder.h"
#include "trace/model/trace_builder.h"

namespace tracerd::importer::kineto {

class Origins {
 public:
  explicit Origins(model::TraceBuilder& builder) : builder_(builder) {}

  // As each event is read, in any order.
  void Describe(const RawEvent& raw, model::Event& event);

  // After Describe, these take each thread's events in order of start.
  void BeginThread();
  void Nest(model::Event& event);

 private:
  struct OpenCall {
    int64_t end;
    uint64_t id;
    model::FrameId stack;
    model::ModuleId module;
  };
  struct OpenSpan {
    int64_t end;
    model::SpanContext context;
    model::FrameId call_stack;  // of the Python calls that were open when it began
  };

  model::ModuleId InternCalled(const RawEvent& raw);
  model::ModuleId PlaceUnder(model::ModuleId caller, model::ModuleId alone);

  model::TraceBuilder& builder_;
  absl::flat_hash_map<std::string, model::FrameId> stacks_;
  absl::flat_hash_map<model::StringId, std::string> call_names_;
  absl::flat_hash_map<std::pair<model::FrameId, model::StringId>, model::FrameId> call_frames_;
  std::vector<OpenCall> calls_;
  std::vector<OpenSpan> spans_;
};

}  // namespace tracerd::importer::kineto
