// Accepts agents, checks their hellos, and listens to them until they go.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "daemon/agents/agentless_processes.h"
#include "daemon/agents/refusals.h"
#include "daemon/agents/traced_process.h"
#include "daemon/runtime/listeners.h"
#include "daemon/runtime/log.h"

namespace tracerd::agents {

class AgentServer {
 public:
  struct Callbacks {
    std::function<void(TracedProcess&)> on_attached;
    std::function<void()> on_applied;
    // The process is destroyed afterwards.
    std::function<void(TracedProcess&)> on_gone;
    std::function<void(uint32_t uid)> on_over_quota = [](uint32_t) {};
    // At each attempt of an agent whose hello says who it is.
    std::function<void(const Refusal&)> on_refused = [](const Refusal&) {};
    // Its rank or its label has changed since it attached.
    std::function<void(TracedProcess&)> on_relabelled = [](TracedProcess&) {};
  };

  // `listener` and `limits` must outlive it.
  AgentServer(runtime::EventLoop& loop, runtime::Listener& listener, const runtime::Limits& limits,
              Callbacks callbacks);

  uint64_t refused_attempts() const { return refused_attempts_; }
  const Refusals& refusals() const { return refusals_; }

  const std::vector<TracedProcess*>& processes() const { return processes_; }

  // From now on, `processes` has those too.
  void Watch(const runtime::WatchSettings& watched);

  // Handles now what the loop would handle soon, so that a request sees every earlier event.
  void CatchUp();
  // Processes announce their ranks in shared memory, so nothing wakes the loop for that.
  void FollowAnnouncements();

 private:
  struct Connection {
    ucred peer{};     // its pid is 0 if it is outside our pid namespace
    UniqueFd socket;  // until the process takes it
    std::unique_ptr<TracedProcess> process;
    runtime::EventLoop::Watch readable;
    runtime::EventLoop::Watch hello_deadline;
  };

  void Add(TracedProcess& process);
  void Remove(TracedProcess& process);
  void ScanAgentless();
  void Accept(UniqueFd socket);
  void Receive(int fd);
  // Unavailable if it has not come yet.
  absl::Status ReceiveHello(Connection& connection);
  bool ReadAnnouncements();
  void SettleIdentities(const TracedProcess* newcomer);
  void Refuse(int fd, const std::string& reason);

  runtime::EventLoop& loop_;
  const runtime::Limits& limits_;
  Callbacks callbacks_;
  std::map<int, Connection> connections_;
  std::vector<TracedProcess*> processes_;
  uint64_t refused_attempts_ = 0;
  Refusals refusals_;
  runtime::LogLimiter complaints_;
  runtime::Acceptor acceptor_;
  std::unique_ptr<AgentlessProcesses> agentless_;
  runtime::EventLoop::Watch scanning_;
};

}  // namespace tracerd::agents
