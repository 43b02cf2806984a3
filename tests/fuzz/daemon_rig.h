// The daemon's real way in, from the agent socket to a trace, without gRPC or a running loop.
#pragma once

#include <list>
#include <memory>

#include "daemon/agents/agent_server.h"
#include "daemon/agents/recording.h"

namespace tracerd::fuzz {

// The agent's own region, but one that is given back. Its window is open.
struct TestRegion {
  TestRegion();

  UniqueFd memfd;
  std::unique_ptr<abi::Region, void (*)(abi::Region*)> memory{nullptr, nullptr};
};

// An honest hello, to be spoiled.
abi::Hello PlainHello();

void SendWithDescriptors(int socket, std::string_view message, const std::vector<int>& descriptors);

// Records every process that attaches.
class DaemonRig {
 public:
  explicit DaemonRig(SourceSet sources);

  static UniqueFd Connect();
  // Reads the sockets, and then the rings.
  void Tick();
  void Flush();
  size_t attached() const { return server_.processes().size(); }
  // Requires a sound trace.
  void Finish();

 private:
  SourceSet sources_;
  decode::HostClock clock_;
  model::TraceBuilder trace_;
  runtime::EventLoop loop_;
  agents::AgentServer server_;
  std::list<agents::Recording> recordings_;
};

}  // namespace tracerd::fuzz
