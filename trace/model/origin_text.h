// Turns the texts in which torch describes an op's origin into frames and modules.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "trace/model/trace_builder.h"

namespace tracerd::model {

// The stack_trace of a node that has none. It is torch's wording.
inline constexpr std::string_view kNoStackTrace = "No model stack trace available";

// Such text does not say where torch and the standard library were, so go by the usual layouts.
bool LooksLikeLibrary(std::string_view path);

// "path(line): function", as torch.profiler names a Python call.
struct CallName {
  std::string_view file;
  std::string_view function;
  uint32_t line = 0;
};
std::optional<CallName> ParseCall(std::string_view call);

// Returns `caller` for text that names no call.
FrameId InternCall(TraceBuilder& trace, FrameId caller, std::string_view call);

// Calls joined by ';', innermost first.
FrameId InternCallStack(TraceBuilder& trace, std::string_view calls);

// A kNode frame, and then the lines of a Python traceback that read `File "path", line 7, in f`.
FrameId InternNode(TraceBuilder& trace, FrameId caller, std::string_view name,
                   std::string_view stack_trace);

// Outermost first, each as "name(Class)." or, from TorchScript, "name(Class)::method.". A name is a
// path from the module before; "TOP" or none is that module itself. A bare path is one module.
ModuleId InternModules(TraceBuilder& trace, ModuleId caller, std::string_view modules);

std::string JoinPath(std::string_view outer, std::string_view inner);

// For each frame, the nearest frame with that role among it and its callers, or 0.
std::vector<FrameId> NearestFrames(const std::vector<Frame>& frames, FrameRole role);

}  // namespace tracerd::model
