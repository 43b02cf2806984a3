// Converts agents' stamps to trace time: CLOCK_MONOTONIC plus a fixed offset to the Unix epoch, so
// that setting the wall clock cannot bend a trace.
#pragma once

#include <cstdint>
#include <deque>

#include "proto/shm_abi.h"

namespace tracerd::decode {

class HostClock {
 public:
  struct Sample {
    uint64_t tsc;
    int64_t monotonic;
  };

  // A straight line from stamps to CLOCK_MONOTONIC, good for the stamps from `first` to `last`.
  struct Segment {
    uint64_t first = 1;
    uint64_t last = 0;
    uint64_t origin = 0;
    int64_t origin_ns = 0;
    double ns_per_tick = 1;

    bool Covers(uint64_t stamp) const { return first <= stamp && stamp <= last; }
    int64_t At(uint64_t stamp) const {
      const auto ticks = static_cast<double>(static_cast<int64_t>(stamp - origin));
      return origin_ns + static_cast<int64_t>(ticks * ns_per_tick);
    }
  };

  // Compares the clocks now. NTP slews CLOCK_MONOTONIC against the TSC, and a launch is matched to
  // its op to within a microsecond, so this is done at every drain.
  void Update();
  void AddSample(Sample sample);

  Segment SegmentFor(uint64_t tsc) const;
  // CLOCK_REALTIME minus CLOCK_MONOTONIC. It moves only when the wall clock is set.
  int64_t epoch_offset() const { return epoch_offset_; }
  // The kernel can give up on the TSC at any time, as after a virtual machine has been moved.
  bool distrusts_tsc() const { return distrusts_tsc_; }

 private:
  void CheckSource();

  std::deque<Sample> samples_;
  int64_t epoch_offset_ = 0;
  int64_t next_source_check_ = 0;
  bool distrusts_tsc_ = false;
};

// One process's stamps, on one capture's time line.
class StampConverter {
 public:
  StampConverter(const HostClock& host, abi::ClockKind kind, int64_t agent_epoch_offset,
                 int64_t trace_epoch_offset);

  // What the agent would stamp now.
  uint64_t Now() const;
  bool is_unreliable() const { return kind_ == abi::ClockKind::kTsc && host_.distrusts_tsc(); }
  // Call before each drain. Later stamps cannot be true, and are taken as now.
  void Refresh();

  int64_t ToTime(uint64_t stamp) {
    if (stamp > now_) stamp = now_;
    if (!segment_.Covers(stamp)) [[unlikely]] {
      segment_ = host_.SegmentFor(stamp);
    }
    return segment_.At(stamp) + trace_epoch_offset_;
  }

  int64_t FromRealTime(int64_t real) const {
    return real - host_.epoch_offset() + trace_epoch_offset_;
  }

 private:
  const HostClock& host_;
  abi::ClockKind kind_;
  int64_t namespace_shift_ = 0;  // the agent's CLOCK_MONOTONIC minus ours
  int64_t trace_epoch_offset_;
  uint64_t now_ = 0;
  HostClock::Segment segment_;
};

}  // namespace tracerd::decode
