#include "trace/model/probe_counters.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <vector>

namespace tracerd::model {
namespace {

constexpr std::string_view kGpuPrefix = "GPU ";
constexpr const char* kUsageTid = "usage";
constexpr std::array kUsageCounters = {
    kResidentCounter,    kCpuCounter,         kReadCounter,         kWrittenCounter,
    kMajorFaultsCounter, kMemoryLimitCounter, kCpuQuotaCounter,     kThrottlingCounter,
    kUsableCoresCounter, kUseOfCoresCounter,  kActiveThreadsCounter};

std::optional<uint32_t> DeviceNamed(const std::string& tid) {
  uint32_t device = 0;
  const bool is_gpu =
      tid.starts_with(kGpuPrefix) && absl::SimpleAtoi(tid.substr(kGpuPrefix.size()), &device);
  return is_gpu ? std::optional(device) : std::nullopt;
}

}  // namespace

std::string ProbeCounter::NameOn(const Track& track) const {
  return fmt::format("{}{} ({})", track.owner == Owner::kDevice ? track.tid + ' ' : "", quantity,
                     unit);
}

Track GpuCounterTrack(uint32_t process, uint32_t device) {
  const std::string name = fmt::format("{}{}", kGpuPrefix, device);
  return {process, TrackKind::kCounters, "", name, name, "", Owner::kDevice};
}

Track UsageCounterTrack(uint32_t process) {
  return {process, TrackKind::kCounters, "", kUsageTid, kUsageTid, "", Owner::kProcess};
}

std::optional<uint32_t> DeviceOfCounters(const Track& track) {
  return track.owner == Owner::kDevice ? DeviceNamed(track.tid) : std::nullopt;
}

void UpgradeCounterTracks(Metadata& metadata, std::span<const std::string> strings,
                          std::span<const BlockInfo> blocks) {
  // Another program's trace may well have a row "GPU 0", for its kernels.
  std::vector<bool> has_spans(metadata.tracks.size());
  for (const BlockInfo& block : blocks) {
    if (!block.ids.empty()) has_spans[block.track] = true;
  }
  absl::flat_hash_set<std::string_view> names;
  for (size_t index = 0; index < metadata.tracks.size(); ++index) {
    Track& track = metadata.tracks[index];
    if (track.kind != TrackKind::kThread || !track.pid.empty() || has_spans[index]) continue;
    const bool is_gpu = DeviceNamed(track.tid).has_value();
    if (!is_gpu && track.tid != kUsageTid) continue;
    if (names.empty()) names.insert(strings.begin(), strings.end());
    Track upgraded = track;
    upgraded.kind = TrackKind::kCounters;
    upgraded.owner = is_gpu ? Owner::kDevice : Owner::kProcess;
    // Without the `gpu` source, faults may be all that it has.
    if (is_gpu && metadata.info.imported && !metadata.info.id.empty()) track = upgraded;
    using Counters = std::span<const ProbeCounter>;
    for (const ProbeCounter& counter : is_gpu ? Counters(kGpuCounters) : Counters(kUsageCounters)) {
      const std::string name = counter.NameOn(upgraded);
      if (!names.contains(std::string_view(name))) continue;
      metadata.processes[track.process].declared.try_emplace(name, counter.Declared());
      track = upgraded;
    }
  }
}

}  // namespace tracerd::model
