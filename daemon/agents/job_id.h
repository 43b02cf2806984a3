// The id of a process's job, and the other names that select it.
#pragma once

#include <string>
#include <vector>

#include "proto/handshake.h"
#include "trace/model/metadata.h"

namespace tracerd::agents {

inline constexpr size_t kMaxJobIdBytes =
    abi::Hello().pod_namespace.size() + 1 + abi::Hello().job.size();

// In a pod whose namespace is known, it is "NAMESPACE/NAME".
std::string JobIdOf(const abi::Hello& hello);

// Its job's id comes first. In a pod, the id without the namespace and the pod's name follow.
std::vector<std::string> JobNamesOf(const model::Process& process);

}  // namespace tracerd::agents
