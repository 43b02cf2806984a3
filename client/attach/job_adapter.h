#pragma once

#include <string>

#include "client/attach/target.h"

namespace tracerd::attach {

// The folder from which the target has imported torch, or empty.
std::string TorchRootOf(const Target& target);

// Finds or builds the adapter for that torch, in a process of our own that has the target's user
// and files. Paths are as the target sees them. Empty if that failed.
std::string PrepareAdapter(const Target& target, const std::string& prefix);

}  // namespace tracerd::attach
