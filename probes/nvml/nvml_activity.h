// How busy a GPU's SMs, tensor cores and memory are, through NVML's GPM, on Hopper and later.
#pragma once

#include <array>
#include <chrono>
#include <optional>

#include "probes/nvml/nvml_library.h"

namespace tracerd::probes::nvml {

class ActivityMeter {
 public:
  // In percent: SM activity, SM occupancy, tensor activity and memory bandwidth.
  using Values = std::array<std::optional<double>, 4>;

  // `library` must outlive it.
  explicit ActivityMeter(const Library& library) : library_(library) {}
  ActivityMeter(const ActivityMeter&) = delete;
  ActivityMeter& operator=(const ActivityMeter&) = delete;
  ~ActivityMeter();

  // Since the last reading. Nothing if that is too recent, or the GPU has no GPM.
  Values Read(Device device);

 private:
  const Library& library_;
  std::array<void*, 2> samples_{};  // the older first
  bool has_older_ = false;
  std::chrono::steady_clock::time_point next_;
};

}  // namespace tracerd::probes::nvml
