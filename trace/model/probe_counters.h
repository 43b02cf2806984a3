// The counters that the daemon's probes write, and the tracks that they lie on.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "trace/model/metadata.h"
#include "trace/model/roles.h"

namespace tracerd::model {

struct ProbeCounter {
  std::string_view quantity;
  std::string_view unit;
  Role role = Role::kNone;

  // Such as "GPU 0 power (W)".
  std::string NameOn(const Track& track) const;
  Declaration Declared() const { return {std::string(RoleName(role)), std::string(unit)}; }
};

// In the order of a sample's values in probes/nvml/nvml_sampler.h.
inline constexpr std::array kGpuCounters = {
    ProbeCounter{"utilization", "%"},
    ProbeCounter{"memory utilization", "%"},
    ProbeCounter{"memory used", "bytes"},
    ProbeCounter{"power", "W"},
    ProbeCounter{"power limit", "W"},
    ProbeCounter{"SM clock", "MHz", Role::kGpuClock},
    ProbeCounter{"memory clock", "MHz"},
    ProbeCounter{"throttle reasons", "bits", Role::kGpuThrottleReasons},
    ProbeCounter{"SM activity", "%", Role::kGpuSmActivity},
    ProbeCounter{"SM occupancy", "%"},
    ProbeCounter{"tensor activity", "%", Role::kGpuTensorActivity},
    ProbeCounter{"memory bandwidth", "%", Role::kGpuMemoryActivity}};

inline constexpr ProbeCounter kResidentCounter{"RSS", "bytes", Role::kResidentMemory};
inline constexpr ProbeCounter kCpuCounter{"CPU", "%", Role::kCpuUse};
inline constexpr ProbeCounter kReadCounter{"read", "bytes/s"};
inline constexpr ProbeCounter kWrittenCounter{"written", "bytes/s"};
inline constexpr ProbeCounter kMajorFaultsCounter{"major faults", "1/s"};
inline constexpr ProbeCounter kMemoryLimitCounter{"memory limit", "bytes", Role::kMemoryLimit};
inline constexpr ProbeCounter kCpuQuotaCounter{"CPU quota", "cores", Role::kCpuQuota};
inline constexpr ProbeCounter kThrottlingCounter{"throttled periods", "%", Role::kCpuThrottling};
inline constexpr ProbeCounter kUsableCoresCounter{"usable", "cores", Role::kUsableCores};
inline constexpr ProbeCounter kUseOfCoresCounter{"busy", "cores", Role::kUseOfCores};
inline constexpr ProbeCounter kActiveThreadsCounter{"active", "threads", Role::kActiveThreads};

// `device` is the index that the process knows it under.
Track GpuCounterTrack(uint32_t process, uint32_t device);
Track UsageCounterTrack(uint32_t process);
// Nothing unless it holds a device's counters.
std::optional<uint32_t> DeviceOfCounters(const Track& track);

// Version 1 files and exported JSON have these counters on threads that never existed. This gives
// those tracks their kind and owner, and declares their counters.
void UpgradeCounterTracks(Metadata& metadata, std::span<const std::string> strings,
                          std::span<const BlockInfo> blocks);

}  // namespace tracerd::model
