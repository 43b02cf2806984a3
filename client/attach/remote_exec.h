// CPython's own way, from 3.14 on, to have a thread run a script at its next safe point.
#pragma once

#include <string>

#include "client/attach/safe_point.h"

namespace tracerd::attach {

inline bool HasRemoteExec(const Target& target) { return target.sampled.python_minor >= 14; }

class RemoteExec {
 public:
  // `script` is a path as the target sees it. An error completes "because".
  static absl::StatusOr<RemoteExec> Prepare(const Target& target, const std::string& script);

  // `memory` is the target's, open for writing.
  bool Start(int memory, const SafePoint& point) const;

 private:
  // `debugger_support` in _Py_DebugOffsets.
  struct Offsets {
    uint64_t eval_breaker;
    uint64_t support;
    uint64_t is_enabled;  // in the interpreter
    uint64_t pending_call;
    uint64_t script_path;
    uint64_t script_path_size;
  };

  probes::SampleTarget sampled_;
  Offsets offsets_{};
  std::string script_;
};

}  // namespace tracerd::attach
