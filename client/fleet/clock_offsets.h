// Measures hosts' clocks against ours, as NTP does, and from that against each other.
#pragma once

#include <span>
#include <vector>

#include "client/fleet/daemon_client.h"
#include "trace/model/metadata.h"

namespace tracerd::fleet {

// Nanoseconds: how far a clock is ahead of ours, give or take `error`.
struct ClockOffset {
  int64_t ahead = 0;
  int64_t error = 0;
};

absl::StatusOr<ClockOffset> MeasureClock(const DaemonClient& daemon);

// For each, the way onto the median one. `age` is how long before the measuring the traces began.
std::vector<model::ClockFit> FitToMedianClock(std::span<const ClockOffset> offsets, int64_t age);

}  // namespace tracerd::fleet
