#pragma once

#include <atomic>
#include <chrono>
#include <string>

namespace tracerd::runtime {

// To stderr. Under systemd each line begins with its priority, and journald adds the time.
void StartLogging();
void SetLogLevel(const std::string& level);

// For a line that a client could cause without end.
class LogLimiter {
 public:
  bool Allows();

 private:
  std::atomic<std::chrono::steady_clock::time_point> quiet_until_;
};

}  // namespace tracerd::runtime
