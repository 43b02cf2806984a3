// Settles each process's rank, from what it and its relatives have announced.
//
// A hello's rank comes from the environment, which children inherit and launchers share. So a rank
// that a process announces replaces it, passes to its descendants, and leaves its launchers none.
#pragma once

#include <span>
#include <vector>

#include "daemon/agents/traced_process.h"

namespace tracerd::agents {

// Returns the processes whose description has changed.
std::vector<TracedProcess*> RelabelByKinship(std::span<TracedProcess* const> processes);

}  // namespace tracerd::agents
