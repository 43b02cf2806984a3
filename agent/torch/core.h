#pragma once

#include "agent/core/plugin.h"

namespace tracerd::agent {

// The adapter's way into the agent. Set once, before any hook is installed.
inline PluginApi core;

inline bool IsRecording(SourceSet source) {
  return (core.sources->load(std::memory_order_relaxed) & source) != 0;
}

// Interns the text that `make` gives, the first time only.
template <typename Make>
uint32_t Remember(std::atomic<uint32_t>& name, Make make) {
  const uint32_t known = name.load(std::memory_order_acquire);
  return known != 0 ? known : name = core.intern(make().c_str());
}

}  // namespace tracerd::agent
