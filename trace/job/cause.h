// Each nanosecond of a step has exactly one cause and one phase, so no time is counted twice.
//
// While the GPU works, the cause is that work. While it is idle, or if there is none, the cause is
// what the host does: only that time can be saved by changing the host's code.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tracerd::job {

enum class Cause : uint8_t {
  kPython,  // outside any op
  kOp,
  kLayout,  // an op that only rearranges a tensor
  kGarbageCollection,
  kCompile,
  kSync,    // the GPU ran dry because the host had waited for it
  kLaunch,  // a short gap until the next launch
  kInput,
  kKernel,
  kLayoutKernel,
  kCopy,
  kQueued,     // the GPU is idle, though its next work has been launched
  kTransfer,   // a collective that every rank has entered, or whose other ranks are unknown
  kPeerWait,   // one that some rank has not entered yet
  kStartSkew,  // the same in the first one, before which the ranks were never seen in step
  kProfiler,
  kUnrecorded,  // the GPU may have worked or not
  kCoreWait,    // the thread could have run, had it been given a core
  kGil,
};
inline constexpr size_t kCauses = static_cast<size_t>(Cause::kGil) + 1;

struct CauseName {
  std::string_view key;  // in JSON
  std::string_view text;
};
inline constexpr std::array<CauseName, kCauses> kCauseNames = {{
    {"python", "code outside operators"},
    {"op", "operators on the host"},
    {"layout", "layout conversions"},
    {"gc", "garbage collection"},
    {"compile", "compilation"},
    {"sync", "host-device synchronisation"},
    {"launch", "waiting for launches"},
    {"input", "waiting for the DataLoader"},
    {"kernel", "kernels"},
    {"layout_kernel", "layout kernels"},
    {"copy", "copies on the GPU"},
    {"queued", "gaps between queued kernels"},
    {"transfer", "communication"},
    {"peer_wait", "waiting for other ranks"},
    {"start_skew", "the ranks' uneven start"},
    {"profiler", "the profiler's own work"},
    {"unrecorded", "time in which the GPU was not recorded"},
    {"core_wait", "waiting for a core"},
    {"gil", "waiting for the GIL"},
}};
constexpr const CauseName& NameOf(Cause cause) { return kCauseNames[static_cast<size_t>(cause)]; }

using CauseSet = uint32_t;
template <typename... Causes>
constexpr CauseSet AnyOf(Causes... causes) {
  return ((CauseSet{1} << static_cast<int>(causes)) | ...);
}
constexpr bool IsIn(Cause cause, CauseSet causes) { return (AnyOf(cause) & causes) != 0; }

inline constexpr CauseSet kHostCauses =
    AnyOf(Cause::kPython, Cause::kOp, Cause::kLayout, Cause::kGarbageCollection, Cause::kCompile,
          Cause::kSync, Cause::kLaunch, Cause::kCoreWait, Cause::kGil);
inline constexpr CauseSet kGpuWork = AnyOf(Cause::kKernel, Cause::kLayoutKernel, Cause::kCopy);
inline constexpr CauseSet kWaitingForPeers = AnyOf(Cause::kPeerWait, Cause::kStartSkew);
inline constexpr CauseSet kInCollectives = kWaitingForPeers | AnyOf(Cause::kTransfer);

enum class Phase : uint8_t { kData, kForward, kBackward, kOptimizer, kCommunication, kOther };
inline constexpr std::array<std::string_view, 6> kPhaseNames = {
    "data", "forward", "backward", "optimizer", "communication", "other"};

// Nanoseconds, for each value of an enum.
template <typename Key, size_t kSize>
struct TimesBy {
  std::array<int64_t, kSize> times{};

  int64_t& operator[](Key key) { return times[static_cast<size_t>(key)]; }
  int64_t operator[](Key key) const { return times[static_cast<size_t>(key)]; }
  // Of the keys whose bits are set.
  int64_t Sum(uint32_t keys = UINT32_MAX) const {
    int64_t sum = 0;
    for (size_t i = 0; i < kSize; ++i) sum += (keys >> i & 1) != 0 ? times[i] : 0;
    return sum;
  }
  TimesBy& operator+=(const TimesBy& other) {
    for (size_t i = 0; i < kSize; ++i) times[i] += other.times[i];
    return *this;
  }
};
using TimeByCause = TimesBy<Cause, kCauses>;
using TimeByPhase = TimesBy<Phase, kPhaseNames.size()>;

}  // namespace tracerd::job
