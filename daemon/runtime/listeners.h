// The two Unix sockets that the daemon listens on: its own, or those that systemd passed it.
#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "base/file.h"
#include "daemon/runtime/event_loop.h"
#include "daemon/runtime/settings.h"

namespace tracerd::runtime {

struct Listeners {
  UniqueFd agents;
  UniqueFd control;
  // Of our own: what holds their directories against other daemons, and what to remove at the end.
  std::vector<UniqueFd> claims;
  std::vector<std::string> paths;
};

absl::StatusOr<Listeners> OpenListeners(const Settings& settings);

// Hands over each connection, non-blocking, as it comes.
class Acceptor {
 public:
  Acceptor(EventLoop& loop, UniqueFd listener, std::function<void(UniqueFd)> on_connection);
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;

  // Takes those that wait, without going through the loop.
  void AcceptNow();

 private:
  void Watch();

  EventLoop& loop_;
  UniqueFd listener_;
  std::function<void(UniqueFd)> on_connection_;
  EventLoop::Watch watch_;
};

}  // namespace tracerd::runtime
