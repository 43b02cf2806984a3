// The few words that every event reads before it does anything else.
#pragma once

#include <atomic>
#include <cstdint>

#include "agent/core/plugin.h"
#include "proto/clock.h"
#include "proto/shm_abi.h"

namespace tracerd::agent {

// In Gate::sources: the process is new, or a forked child, and has yet to attach.
inline constexpr SourceSet kAttachPending = 1U << 31;

// The largest page of x86-64, aarch64 and ppc64le.
inline constexpr size_t kLargestPageBytes = size_t{64} << 10;

// Fills whole pages, which the kernel zeroes in a forked child. So a child made behind libc's back
// (_Fork, clone), where the region is unmapped and no fork handler ran, records nothing.
struct alignas(kLargestPageBytes) Gate {
  std::atomic<SourceSet> sources;
  // Equal to `sources`, or 0 if an event needs more than a record with a TSC stamp.
  std::atomic<SourceSet> plain_sources;
  std::atomic<abi::Region*> region;
  std::atomic<bool> use_tsc;
  std::atomic<uint32_t> step_name;  // what --step-on names
  std::atomic<uint64_t> step_key;   // its open span
};

inline constinit Gate gate{};

// When the set of recording captures last changed. A source whose events build on earlier ones
// starts afresh then. Not in the gate, since a child's must differ from its parent's.
inline constinit std::atomic<uint64_t> schedule_stamp{0};

inline uint64_t Stamp() {
  if (gate.use_tsc.load(std::memory_order_relaxed)) [[likely]] {
    return abi::ReadTsc();
  }
  return abi::ReadClockNs(CLOCK_MONOTONIC);
}

inline void CountLoss(abi::Loss cause, uint64_t events = 1) {
  if (abi::Region* region = gate.region.load(std::memory_order_acquire)) {
    region->header.lost[static_cast<size_t>(cause)].fetch_add(events, std::memory_order_relaxed);
  }
}

}  // namespace tracerd::agent
