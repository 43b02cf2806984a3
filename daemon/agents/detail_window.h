// For the flight recorder: a second window inside a recording's own, outside which it keeps no ops.
#pragma once

#include "daemon/agents/agent_connection.h"
#include "daemon/decode/decode_context.h"

namespace tracerd::agents {

class DetailWindow {
 public:
  // Both must outlive it.
  DetailWindow(AgentConnection& agent, decode::DecodeContext& context);

  // Ops and stacks for a few steps, in place of any earlier request.
  void Request(uint64_t skip_steps, uint64_t steps);
  void Withdraw();
  // Call before each pass over the rings.
  void Follow();

  // Its `capture` is 0 once it has closed.
  const abi::Window& window() const { return window_; }
  // When the last one opened and closed, in the trace's time; kMaxTime for "not yet".
  model::Interval Times() const;

 private:
  AgentConnection& agent_;
  decode::DecodeContext& context_;
  abi::Window window_;
};

}  // namespace tracerd::agents
