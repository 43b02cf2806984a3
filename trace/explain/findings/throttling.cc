// A GPU whose clock NVML saw held down by power or heat.
#include "base/statistics.h"
#include "trace/explain/finders.h"
#include "trace/explain/wording.h"

namespace tracerd::explain {

void FindThrottling(const job::RankProfile& profile, Findings& findings) {
  constexpr uint64_t kThermal = 0x20 | 0x40;
  constexpr uint64_t kPowerCap = 0x4;
  const job::GpuClock* worst = nullptr;
  std::string name;
  for (const auto& [gpu, clock] : profile.clocks) {
    if (clock.throttled * 10 < clock.readings || clock.throttled == 0) continue;
    if (worst != nullptr && clock.throttled <= worst->throttled) continue;
    worst = &clock;
    name = gpu;
  }
  if (worst == nullptr) return;
  const auto throttled = static_cast<int64_t>(worst->throttled);
  const auto readings = static_cast<int64_t>(worst->readings);
  const double mhz = worst->throttled_mhz / static_cast<double>(throttled);
  const double slowdown = worst->highest_mhz > 0 ? std::max(1 - mhz / worst->highest_mhz, 0.0) : 0;
  const bool is_hot = (worst->reasons & kThermal) != 0;

  Finding& finding = findings.emplace_back(FindingAbout(profile, job::AnyOf(job::Cause::kKernel)));
  finding.restates = true;
  finding.cost = Scaled(finding.cost, slowdown * Ratio(throttled, readings));
  finding.each = Scaled(finding.each, slowdown * Ratio(throttled, readings));
  finding.text = fmt::format("{} is throttled by {} {} of the time, to {:.0f} MHz", name,
                             is_hot                        ? "heat"
                             : worst->reasons == kPowerCap ? "its power limit"
                                                           : "its hardware",
                             Percent(throttled, readings), mhz);
  finding.evidence.push_back(fmt::format("{} of {} from NVML; the highest clock was {:.0f} MHz",
                                         FormatCount(throttled), Plural(readings, "reading"),
                                         worst->highest_mhz));
  if (throttled == readings) finding.doubt = "it never ran freely, so the cost may be higher";
  finding.advice =
      is_hot ? "check that GPU's cooling" : "check `nvidia-smi -q -d POWER,PERFORMANCE`";
}

}  // namespace tracerd::explain
