// The stack of an op that TorchScript's interpreter runs: the Python stack, then the script's own
// modules and lines.
#pragma once

#include <torch/csrc/jit/runtime/interpreter.h>

#include <string>

#include "agent/torch/core.h"

namespace tracerd::agent {

// 0 outside the interpreter.
inline uint32_t ScriptStack() {
  const std::vector<torch::jit::StackEntry> calls = torch::jit::currentCallstack();
  if (calls.empty()) return 0;
  uint32_t stack = core.python_stack();
  std::string modules;
  for (const std::string& module : torch::jit::currentModuleHierarchy()) {
    // A plain function is listed too, with no class.
    if (module.find(")::") != std::string::npos) modules.append(module).push_back('.');
  }
  if (!modules.empty()) {
    stack =
        core.intern_frame({stack, 0, core.intern(modules.c_str()), 0, abi::FrameRole::kModules});
  }
  for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
    const auto place = call->range.file_line_col();
    if (!place) continue;
    const auto& [file, line, column] = *place;
    const bool is_torch = file.find("-packages/torch/") != std::string::npos;
    // `filename` holds the function's name.
    stack = core.intern_frame({stack, core.intern(file.c_str()),
                               core.intern(call->filename.c_str()), static_cast<uint32_t>(line),
                               is_torch ? abi::FrameRole::kLibrary : abi::FrameRole::kUser});
  }
  return stack;
}

}  // namespace tracerd::agent
