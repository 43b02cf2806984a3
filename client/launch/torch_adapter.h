// Prepares a job's Python. The adapter is built by the Python package, in that Python.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/launch/subprocess.h"

namespace tracerd::launch {

// PYTHONPATH with the package and its sitecustomize first, so that any Python can load the agent.
std::string PythonPathWithAgent();

// The Python that `command` will most likely run: one that it names, its #! line's, or PATH's.
std::optional<std::string> GuessPython(const std::vector<std::string>& command);

enum class AdapterState { kReady, kMissing, kNoTorch, kPythonTooOld, kUnsupported };

struct AdapterCheck {
  AdapterState state;
  std::string reason;  // for kUnsupported; for kReady, the adapter's path
};

// A failed build explains itself on stderr.
AdapterCheck CheckAdapter(const std::string& python, bool build_if_missing,
                          const std::function<absl::StatusOr<pid_t>(SpawnOptions)>& spawn = Spawn);

}  // namespace tracerd::launch
