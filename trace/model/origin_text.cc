#include "trace/model/origin_text.h"

#include <algorithm>
#include <charconv>

namespace tracerd::model {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr size_t kMaxPathBytes = 4096;

// Removes and returns the text up to `separator`, or all of it.
std::string_view TakeUntil(std::string_view& text, std::string_view separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + separator.size(), text.size()));
  return taken;
}

std::optional<uint32_t> LineNumber(std::string_view digits) {
  uint32_t line = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), line);
  return error == std::errc() && end == digits.end() ? std::optional(line) : std::nullopt;
}

FrameId InternLine(TraceBuilder& trace, FrameId caller, std::string_view file,
                   std::optional<uint32_t> line, std::string_view function) {
  if (!line) return caller;
  return trace.Intern(Frame{caller, trace.Intern(file), trace.Intern(function), *line,
                            LooksLikeLibrary(file) ? FrameRole::kLibrary : FrameRole::kUser});
}

}  // namespace

bool LooksLikeLibrary(std::string_view path) {
  for (const std::string_view mark :
       {"<frozen ", "<eval_with_key>", "fx_generated_", "/torchinductor_", "/tracerd/python/"}) {
    if (path.find(mark) != kNone) return true;
  }
  constexpr std::string_view kPackages = "-packages/";
  const size_t packages = path.rfind(kPackages);
  if (packages != kNone) path.remove_prefix(packages + kPackages.size());
  return path.starts_with("torch/") || path.find("/lib/python3") != kNone;
}

std::optional<CallName> ParseCall(std::string_view call) {
  const size_t close = call.rfind("): ");
  const size_t open = call.rfind('(', close);
  if (close == kNone || open == kNone) return std::nullopt;
  const std::optional<uint32_t> line = LineNumber(call.substr(open + 1, close - open - 1));
  if (!line) return std::nullopt;
  return CallName{call.substr(0, open), call.substr(close + 3), *line};
}

FrameId InternCall(TraceBuilder& trace, FrameId caller, std::string_view call) {
  const std::optional<CallName> name = ParseCall(call);
  return name ? InternLine(trace, caller, name->file, name->line, name->function) : caller;
}

FrameId InternCallStack(TraceBuilder& trace, std::string_view calls) {
  FrameId stack = 0;
  while (!calls.empty()) {
    const size_t last = calls.rfind(';');
    stack = InternCall(trace, stack, calls.substr(last + 1));
    calls = calls.substr(0, last == kNone ? 0 : last);
  }
  return stack;
}

FrameId InternNode(TraceBuilder& trace, FrameId caller, std::string_view name,
                   std::string_view stack_trace) {
  if (stack_trace.empty()) stack_trace = kNoStackTrace;
  FrameId stack = trace.Intern(
      Frame{caller, trace.Intern(stack_trace), trace.Intern(name), 0, FrameRole::kNode});
  while (!stack_trace.empty()) {
    std::string_view line = TakeUntil(stack_trace, "\n");
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (TakeUntil(line, "File \"").find_first_not_of(' ') != kNone) continue;
    const std::string_view file = TakeUntil(line, "\", line ");
    const std::string_view digits = TakeUntil(line, ", in ");
    stack = InternLine(trace, stack, file, LineNumber(digits), line);
  }
  return stack;
}

std::string JoinPath(std::string_view outer, std::string_view inner) {
  std::string path(outer);
  if (!outer.empty() && !inner.empty()) path += '.';
  return path.append(inner).substr(0, kMaxPathBytes);
}

ModuleId InternModules(TraceBuilder& trace, ModuleId caller, std::string_view modules) {
  while (!modules.empty()) {
    const std::string_view all = modules;
    std::string_view name = TakeUntil(modules, "(");
    const std::string_view type = TakeUntil(modules, ")");
    const std::string_view method = TakeUntil(modules, ".");
    std::string_view scope = all.substr(0, all.size() - modules.size());
    if (scope.ends_with('.')) scope.remove_suffix(1);
    if (name == "TOP") name = "";
    StringId model = trace.module(caller).model;
    if (caller == 0 && name.empty()) model = trace.Intern(type);
    caller =
        trace.Intern(Module{caller, model, trace.InternPath(JoinPath(trace.PathOf(caller), name)),
                            trace.Intern(type), method.empty() ? 0 : trace.Intern(scope)});
  }
  return caller;
}

std::vector<FrameId> NearestFrames(const std::vector<Frame>& frames, FrameRole role) {
  std::vector<FrameId> nearest(frames.size());
  for (FrameId id = 1; id < frames.size(); ++id) {
    nearest[id] = frames[id].role == role ? id : nearest[frames[id].caller];
  }
  return nearest;
}

}  // namespace tracerd::model
