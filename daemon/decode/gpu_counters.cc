#include "daemon/decode/gpu_counters.h"

#include <fmt/format.h>

#include <bit>

#include "probes/nvml_sampler.h"

namespace tracerd::decode {

void GpuCounters::Poll(int64_t opened) {
  for (auto& [index, track] : gpus_) {
    const abi::DeviceEntry* device = context_.ids.dictionary().FindDevice(index);
    if (device == nullptr) continue;
    const probes::nvml::Sample sample = probes::nvml::Latest(device->uuid);
    if (!sample.trouble.empty()) trouble_ = sample.trouble;
    const int64_t time = context_.clock.FromRealTime(sample.real_time);
    // The wall clock's offset wavers by nanoseconds, which must not make an old sample look new.
    constexpr int64_t kSameSample = 1'000'000;
    if (sample.real_time == 0 || time < opened || (track && time < track->now() + kSameSample))
      continue;
    const std::string name = fmt::format("GPU {}", index);
    if (!track)
      track.emplace(context_.trace.AddTrack(
          {context_.process, model::TrackKind::kThread, "", name, name, ""}));
    for (size_t i = 0; i < sample.values.size(); ++i) {
      const std::optional<double>& value = sample.values[i];
      if (!value) continue;
      track->AddInstant(
          {.start = time,
           .value = std::bit_cast<uint64_t>(*value),
           .name = context_.trace.Intern(fmt::format("{} {}", name, probes::nvml::kMetrics[i])),
           .kind = model::EventKind::kCounter});
    }
  }
}

void GpuCounters::Flush() {
  for (auto& [index, track] : gpus_) {
    if (track && track->HasNews()) context_.trace.AddBlock(track->Seal());
  }
}

}  // namespace tracerd::decode
