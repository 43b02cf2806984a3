// Why a sampled thread was not running.
//
// A run of samples has these arguments, where the kernel told them: Key::kWaitsFor, one of
// kWaitNames; Key::kRunTime and Key::kCoreWait, the microseconds that the scheduler counted since
// the run before; and Key::kPageFaults, as estimated from their rate at the moments of sampling.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace tracerd::model {

enum class Wait : uint8_t {
  kNone,  // it runs, or could if it had a core
  kUnknown,
  kSleep,
  kSocket,
  kPipe,
  kPoll,  // for any of some sockets or pipes
  kLock,  // or a queue, or another thread
  kChild,
  kFile,
  kGil,
  kStopped,
};
inline constexpr std::array<std::string_view, 11> kWaitNames = {
    "", "", "sleep", "socket", "pipe", "poll", "lock", "child", "file", "gil", "stopped"};

constexpr std::string_view WaitName(Wait wait) { return kWaitNames[static_cast<size_t>(wait)]; }

// Of a blocked thread.
constexpr Wait WaitNamed(std::string_view name) {
  const auto* found = std::ranges::find(kWaitNames, name);
  return name.empty() || found == kWaitNames.end() ? Wait::kUnknown
                                                   : static_cast<Wait>(found - kWaitNames.begin());
}

}  // namespace tracerd::model
