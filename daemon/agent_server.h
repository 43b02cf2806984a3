// Accepts agents, checks their hellos, and listens to them until they go.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "daemon/event_loop.h"
#include "daemon/traced_process.h"

namespace tracerd {

class AgentServer {
 public:
  struct Callbacks {
    std::function<void(TracedProcess&)> on_attached;
    std::function<void()> on_applied;
    // The process is destroyed afterwards.
    std::function<void(TracedProcess&)> on_gone;
  };

  static absl::StatusOr<UniqueFd> Listen(const std::string& path);

  AgentServer(EventLoop& loop, UniqueFd listener, Callbacks callbacks);

  const std::vector<TracedProcess*>& processes() const { return processes_; }

  // Handles now what the loop would handle soon, so that a request sees every earlier event.
  void CatchUp();

 private:
  struct Connection {
    UniqueFd socket;  // until the process takes it
    std::unique_ptr<TracedProcess> process;
    EventLoop::Watch readable;
    EventLoop::Watch hello_deadline;
  };

  void WatchListener();
  void Accept();
  void Receive(int fd);
  // Unavailable if it has not come yet.
  absl::Status ReceiveHello(Connection& connection);
  void Refuse(int fd, const std::string& reason);

  EventLoop& loop_;
  UniqueFd listener_;
  Callbacks callbacks_;
  EventLoop::Watch listener_watch_;
  std::map<int, Connection> connections_;
  std::vector<TracedProcess*> processes_;
  std::chrono::steady_clock::time_point last_complaint_;
};

}  // namespace tracerd
