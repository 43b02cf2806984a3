// The two Unix sockets that the daemon listens on: its own, or those that systemd passed it.
//
// Their files can vanish at any time, as when /tmp is cleaned. The daemon then makes its own again.
// It never removes a socket that another process listens on, and never touches systemd's.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>

#include "base/file.h"
#include "daemon/runtime/event_loop.h"
#include "daemon/runtime/runtime_dir.h"
#include "daemon/runtime/settings.h"

namespace tracerd::runtime {

struct Listener {
  UniqueFd socket;
  // Called when `socket` is a new one, while the old one is still open.
  std::function<void()> on_replaced;
};

class Listeners {
 public:
  static absl::StatusOr<std::unique_ptr<Listeners>> Open(const Settings& settings);

  Listener& agents() { return agents_.listener; }
  Listener& control() { return control_.listener; }
  bool are_all_passed() const { return dirs_.empty(); }

  // Makes again each socket that its path no longer leads to, and logs what happened.
  void Repair();
  // Removes the files that are still ours, and a private daemon's directory.
  void Remove();

 private:
  struct Socket {
    int type = 0;
    Listener listener;
    RuntimeDir* dir = nullptr;  // null for systemd's
    std::filesystem::path path;
    std::optional<FileId> file;
    std::string trouble;  // what was last logged, so that each cause is logged once
  };

  void TakePassed(int fd);
  absl::Status Listen(Socket& socket) const;

  bool is_shared_ = false;
  bool is_private_ = false;
  std::map<std::string, RuntimeDir> dirs_;
  Socket agents_;
  Socket control_;
};

// Hands over each connection, non-blocking, as it comes.
class Acceptor {
 public:
  // `listener` must outlive it.
  Acceptor(EventLoop& loop, Listener& listener, std::function<void(UniqueFd)> on_connection);
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  ~Acceptor() { listener_.on_replaced = nullptr; }

  // Takes those that wait, without going through the loop.
  void AcceptNow();

 private:
  void Watch();

  EventLoop& loop_;
  Listener& listener_;
  std::function<void(UniqueFd)> on_connection_;
  EventLoop::Watch watch_;
};

}  // namespace tracerd::runtime
