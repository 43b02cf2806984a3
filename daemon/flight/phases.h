// Tells the stretches in which a healthy job takes no steps from those in which it should.
#pragma once

#include <absl/strings/ascii.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "probes/sampling.h"

namespace tracerd::flight {

inline bool HasAnyOf(std::string_view text, std::initializer_list<std::string_view> marks) {
  return std::ranges::any_of(
      marks, [&](std::string_view mark) { return text.find(mark) != std::string_view::npos; });
}

// A span or a function of the user's that is for evaluation, a checkpoint or compilation.
inline bool NamesSideWork(const std::string& name) {
  const std::string lower = absl::AsciiStrToLower(name);
  const auto has_word = [&](std::string_view start) {
    for (size_t at = lower.find(start); at != std::string::npos; at = lower.find(start, at + 1)) {
      if (at == 0 || !absl::ascii_isalpha(lower[at - 1]) || absl::ascii_isupper(name[at]))
        return true;
    }
    return false;
  };
  return std::ranges::any_of(std::array{"eval", "valid", "checkpoint", "ckpt", "save", "compile"},
                             has_word) &&
         !lower.starts_with("train") && !HasAnyOf(lower, {"compiled", "train_and", "and_train"});
}

struct Phase {
  bool is_side_work = false;
  bool is_in_torch = false;
  bool is_in_model = false;
  bool is_in_collective = false;
  bool waits_for_requests = false;
};

inline Phase PhaseOf(const std::vector<probes::SampledFrame>& stack) {
  Phase phase;
  bool waits_for_child = false;
  for (const probes::SampledFrame& frame : stack) {
    const auto& [file, name, is_library] = *frame.function;
    if (frame.line == 0) continue;
    if (!is_library) {
      phase.is_side_work |= NamesSideWork(name);
      phase.waits_for_requests = false;
    } else if (HasAnyOf(file, {"/torch/"})) {
      phase.is_in_torch = true;
      phase.is_in_model |= file.ends_with("nn/modules/module.py");
      phase.is_in_collective |= file.ends_with("distributed_c10d.py");
      phase.is_side_work |= HasAnyOf(file, {"_dynamo/convert_frame.py", "_inductor/compile_fx.py",
                                            "_inductor/async_compile.py", "_inductor/codecache.py",
                                            "torch/serialization.py", "distributed/checkpoint/"});
    } else {
      waits_for_child |= HasAnyOf(file, {"/multiprocessing/connection.py", "/subprocess.py"});
      phase.waits_for_requests |=
          file.ends_with("/selectors.py") || (file.ends_with("/socket.py") && name == "accept");
    }
  }
  // torch's loaders, and waits for a child, block in the same calls as an idle server.
  phase.waits_for_requests &= !phase.is_in_torch && !waits_for_child;
  return phase;
}

}  // namespace tracerd::flight
