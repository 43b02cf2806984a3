// Loads the agent into running processes, all at once.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <span>
#include <string>

#include "client/attach/staging.h"

namespace tracerd::attach {

// By pid, why each that has not got the agent has not. Those are as they were. A reason completes
// "because". It waits for a safe point for up to `patience`, or until `is_cancelled`.
std::map<int32_t, std::string> LoadAgents(std::span<const Target* const> targets, Staging& staging,
                                          std::chrono::microseconds patience,
                                          const std::function<bool()>& is_cancelled);

}  // namespace tracerd::attach
