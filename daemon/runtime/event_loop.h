// The Asio loop whose thread owns all of the daemon's state. Only Post is for other threads.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <vector>

namespace tracerd::runtime {

class EventLoop {
 public:
  // Callbacks stop when it is destroyed, which a callback may do.
  using Watch = std::shared_ptr<void>;

  EventLoop();
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  ~EventLoop();

  void Run();
  void Stop();
  void Post(std::function<void()> task);

  // Calls back for as long as `fd` is readable. Destroy the watch before closing `fd`.
  Watch WhenReadable(int fd, std::function<void()> callback);
  Watch After(std::chrono::nanoseconds delay, std::function<void()> callback);
  Watch Every(std::chrono::nanoseconds period, const std::function<void()>& callback);
  Watch OnSignal(const std::vector<int>& signals, const std::function<void()>& callback);

 private:
  struct Context;
  std::unique_ptr<Context> context_;
};

}  // namespace tracerd::runtime
