// The calls that are running. It bounds each caller's, as each has a thread, and ends those whose
// client has stopped reading. Any thread may use it.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "daemon/runtime/caller.h"

namespace tracerd::api {

class CallRegistry {
 public:
  using Clock = std::chrono::steady_clock;

  struct Call {
    runtime::Caller caller;
    std::function<void()> cancel;
    std::optional<Clock::time_point> writing_since;
  };
  // The call is registered while this lives.
  using Ticket = std::shared_ptr<Call>;

  absl::StatusOr<Ticket> Enter(runtime::Caller caller, std::function<void()> cancel) {
    const std::lock_guard held(lock_);
    const auto is_theirs = [&](const Call& call) { return call.caller.user == caller.user; };
    if (std::ranges::count_if(calls_, is_theirs) >=
        (caller.is_operator() ? kMostOfOperators : kMostOfUser)) {
      return absl::ResourceExhaustedError(
          "too many of your calls are running on this daemon. End some.");
    }
    const auto call = calls_.insert(calls_.end(), {std::move(caller), std::move(cancel), {}});
    return Ticket(&*call, [this, call](Call* /*same*/) {
      const std::lock_guard again(lock_);
      calls_.erase(call);
    });
  }

  bool HasCallOf(const runtime::Owner& user) {
    const std::lock_guard held(lock_);
    return std::ranges::any_of(calls_, [&](const Call& call) { return call.caller.user == user; });
  }

  // Runs `write`, which waits for the client.
  template <typename Write>
  bool WhileWriting(Call& call, Write write) {
    SetWriting(call, Clock::now());
    const bool is_written = write();
    SetWriting(call, std::nullopt);
    return is_written;
  }

  void CancelStalled(Clock::duration limit) {
    const std::lock_guard held(lock_);
    for (const Call& call : calls_) {
      if (call.writing_since && Clock::now() - *call.writing_since > limit) call.cancel();
    }
  }

 private:
  static constexpr ptrdiff_t kMostOfUser = 64;
  static constexpr ptrdiff_t kMostOfOperators = 512;

  void SetWriting(Call& call, std::optional<Clock::time_point> since) {
    const std::lock_guard held(lock_);
    call.writing_since = since;
  }

  std::mutex lock_;
  std::list<Call> calls_;
};

}  // namespace tracerd::api
