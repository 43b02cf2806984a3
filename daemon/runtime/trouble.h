// What is wrong with some work in the background. It is logged when it begins, changes and ends.
#pragma once

#include <spdlog/spdlog.h>

#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "base/status.h"
#include "base/text.h"

namespace tracerd::runtime {

class Trouble {
 public:
  explicit Trouble(std::string recovery) : recovery_(std::move(recovery)) {}

  // Returns whether all is well.
  bool Note(const absl::Status& status) {
    const std::lock_guard held(lock_);
    const std::string message = ToValidUtf8(MessageOf(status));
    if (status.ok() && !message_.empty()) spdlog::info("{}", recovery_);
    if (!status.ok() && message != message_) spdlog::warn("{}", ForTerminal(message));
    failures_ += status.ok() ? 0 : 1;
    message_ = message;
    return status.ok();
  }

  // Returns whether there is any.
  bool AppendTo(std::vector<std::string>& warnings) const {
    const std::lock_guard held(lock_);
    if (!message_.empty()) warnings.push_back(message_);
    return !message_.empty();
  }
  uint64_t failures() const { return failures_; }

 private:
  std::string recovery_;
  mutable std::mutex lock_;
  std::string message_;
  std::atomic<uint64_t> failures_ = 0;
};

}  // namespace tracerd::runtime
