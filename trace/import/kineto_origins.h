// Finds the stack and module of imported events: from their arguments, or else from the Python and
// module calls around them.
#pragma once

#include <string>
#include <vector>

#include "trace/import/kineto_event.h"
#include "trace/model/block_builder.h"
#include "trace/model/trace_builder.h"

namespace tracerd::kineto {

class Origins {
 public:
  explicit Origins(TraceBuilder& builder) : builder_(builder) {}

  // As each event is read, in any order.
  void Describe(const RawEvent& raw, Event& event);

  // After Describe, these take each thread's events in order of start.
  void BeginThread();
  void Nest(Event& event);

 private:
  struct OpenCall {
    int64_t end;
    uint64_t id;
    FrameId stack;
    ModuleId module;
  };
  struct OpenSpan {
    int64_t end;
    SpanContext context;
    FrameId call_stack;  // of the Python calls that were open when it began
  };

  ModuleId InternCalled(const RawEvent& raw);
  ModuleId PlaceUnder(ModuleId caller, ModuleId alone);

  TraceBuilder& builder_;
  absl::flat_hash_map<std::string, FrameId> stacks_;
  absl::flat_hash_map<StringId, std::string> call_names_;
  absl::flat_hash_map<std::pair<FrameId, StringId>, FrameId> call_frames_;
  std::vector<OpenCall> calls_;
  std::vector<OpenSpan> spans_;
};

}  // namespace tracerd::kineto
