// Writes into a trace when each of an agent's sources was really recording: while the window was
// open, and the agent had that source switched on.
#pragma once

#include <algorithm>
#include <array>

#include "daemon/agents/agent_connection.h"
#include "daemon/decode/decode_context.h"

namespace tracerd::agents {

// The daemon's probes record the others.
inline constexpr SourceSet kAgentSources = kAllSources & ~(kSourceSamples | kSourceNative);

class AgentCoverage {
 public:
  // Both must outlive it.
  AgentCoverage(const AgentConnection& agent, decode::DecodeContext& context)
      : agent_(agent), context_(context) {}

  // The stamp in the window's slot.
  void SetOpened(uint64_t stamp);
  // Call after each pass over the rings. The trace changes only when a source starts or stops.
  void Update();

 private:
  // In the agent's stamps.
  struct Stretch {
    uint64_t from = UINT64_MAX;  // never
    uint64_t to = UINT64_MAX;    // not yet

    Stretch Within(Stretch other) const {
      const Stretch both{std::max(from, other.from), std::min(to, other.to)};
      return both.from < both.to ? both : Stretch{};
    }
    bool operator==(const Stretch&) const = default;
  };

  Stretch SwitchOf(SourceSet source) const;
  // The latest, or the present one.
  Stretch StretchOf(const SourceInfo& source) const;

  const AgentConnection& agent_;
  decode::DecodeContext& context_;
  uint64_t opened_ = UINT64_MAX;
  uint64_t last_update_ = 0;
  bool has_own_ops_ = false;  // through the C API, which needs no adapter
  std::array<Stretch, kSources.size()> written_{};
};

}  // namespace tracerd::agents
