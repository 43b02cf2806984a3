// Adds up NVML's readings of each GPU's activity and clock, and of why that was lowered.
#pragma once

#include <bit>
#include <map>
#include <string>

#include "trace/job/job.h"

namespace tracerd::job {

class GpuClockTally {
 public:
  explicit GpuClockTally(const store::Trace& trace) : trace_(trace) {}

  void Add(const model::EventBlock& counters) {
    const std::string& gpu = trace_.tracks()[counters.track].tid;
    for (const model::Event& counter : counters.events) {
      const model::Role role = trace_.MeaningOf(counter).role;
      const auto value = std::bit_cast<double>(counter.value);
      if (!(value >= 0 && value < 1e18)) continue;
      if (role == model::Role::kGpuClock) last_mhz_ = value;
      if (role == model::Role::kGpuSmActivity) activity_.sms.Add(value);
      if (role == model::Role::kGpuTensorActivity) activity_.tensor_cores.Add(value);
      if (role == model::Role::kGpuMemoryActivity) activity_.memory.Add(value);
      if (role != model::Role::kGpuThrottleReasons) continue;
      GpuClock& clock = clocks_[gpu];
      const uint64_t reasons = static_cast<uint64_t>(value) & kThrottleBits;
      ++clock.readings;
      clock.highest_mhz = std::max(clock.highest_mhz, last_mhz_);
      clock.reasons |= reasons;
      clock.throttled += reasons != 0 ? 1 : 0;
      clock.throttled_mhz += reasons != 0 ? last_mhz_ : 0;
    }
  }

  void Finish(Observations& out) {
    out.clocks = std::move(clocks_);
    out.activity = activity_;
  }

 private:
  // NVML's power cap, hardware slowdown, two thermal slowdowns and power brake.
  static constexpr uint64_t kThrottleBits = 0x4 | 0x8 | 0x20 | 0x40 | 0x80;

  const store::Trace& trace_;
  std::map<std::string, GpuClock> clocks_;
  GpuActivity activity_;
  double last_mhz_ = 0;
};

}  // namespace tracerd::job
