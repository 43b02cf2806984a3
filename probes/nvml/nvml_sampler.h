// Reads GPUs' utilisation, memory, power and clocks through NVML, on a thread of its own, since a
// sick GPU can make a call hang. A GPU is read only while someone asks for it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "probes/nvml/nvml_library.h"

namespace tracerd::probes::nvml {

// model::kGpuCounters names them.
inline constexpr size_t kMetrics = 12;

struct Sample {
  int64_t time = 0;  // CLOCK_MONOTONIC; 0 before the first
  // Nothing for a metric that the GPU does not report.
  std::array<std::optional<double>, kMetrics> values;
  std::string model;
  std::string trouble;
};

// GPM shares its counters with DCGM, so a host that runs that may turn it off.
void MeterActivity(bool is_on);
// Never waits for NVML.
Sample Latest(const Uuid& gpu);
// The mean utilisation of the GPUs that the process has open, in percent. Nothing at first.
std::optional<double> UtilizationFor(int64_t pid);

}  // namespace tracerd::probes::nvml
