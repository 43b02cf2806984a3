#include "client/fleet/clock_offsets.h"

#include <algorithm>

#include "proto/clock.h"
#include "trace/model/event.h"

namespace tracerd::fleet {
namespace {

constexpr int kTries = 8;
// Two free-running crystals part by no more than about one part in this many.
constexpr int64_t kDriftDivisor = 10'000;

}  // namespace

absl::StatusOr<ClockOffset> MeasureClock(const DaemonClient& daemon) {
  ClockOffset best{0, INT64_MAX};
  for (int i = 0; i < kTries; ++i) {
    const int64_t ours = abi::ReadClockNs(CLOCK_REALTIME);
    const int64_t sent = abi::ReadClockNs(CLOCK_MONOTONIC);
    ASSIGN_OR_RETURN(const v1::GetClockResponse theirs, daemon.GetClock());
    const int64_t half_trip = (abi::ReadClockNs(CLOCK_MONOTONIC) - sent + 1) / 2;
    if (theirs.time_ns() < 0 || theirs.time_ns() >= model::kMaxTime)
      return absl::OutOfRangeError("its clock is not set. Set it.");
    if (half_trip < best.error) best = {theirs.time_ns() - (ours + half_trip), half_trip};
  }
  return best;
}

std::vector<model::ClockFit> FitToMedianClock(std::span<const ClockOffset> offsets, int64_t age) {
  std::vector<const ClockOffset*> sorted;
  for (const ClockOffset& offset : offsets) sorted.push_back(&offset);
  std::ranges::sort(sorted, {}, &ClockOffset::ahead);
  const ClockOffset& reference = *sorted[(sorted.size() - 1) / 2];
  std::vector<model::ClockFit> fits;
  for (const ClockOffset& offset : offsets) {
    const int64_t shift = reference.ahead - offset.ahead;
    const int64_t error =
        &offset == &reference ? 0 : offset.error + reference.error + age / kDriftDivisor;
    // Clocks that agree as far as we can tell are most likely kept closer than that by NTP or PTP.
    fits.push_back(std::abs(shift) <= error
                       ? model::ClockFit{"measured", 0, error + std::abs(shift)}
                       : model::ClockFit{"measured", shift, error});
  }
  return fits;
}

}  // namespace tracerd::fleet
