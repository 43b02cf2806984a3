#include "probes/nvml/nvml_sampler.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "probes/nvml/nvml_activity.h"
#include "proto/clock.h"

namespace tracerd::probes::nvml {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// NVML itself averages over 1/6 s or more.
constexpr auto kPeriod = 100ms;
constexpr auto kIdleAfter = 2s;
constexpr size_t kMaxGpus = 256;

struct Utilization {
  unsigned gpu;
  unsigned memory;
};
struct Memory {
  unsigned version = sizeof(Memory) | 2U << 24;
  uint64_t total = 0;
  uint64_t reserved = 0;
  uint64_t free = 0;
  uint64_t used = 0;
};
constexpr unsigned kModelBytes = 96;
constexpr int kSmClock = 1;
constexpr int kMemoryClock = 2;

std::atomic<bool> meters_activity = true;

class Reader {
 public:
  Sample Read(const Uuid& uuid) {
    Sample sample;
    Device device = nullptr;
    if (!library_.Start()) {
      sample.trouble =
          "the daemon cannot start NVML (libnvidia-ml.so.1), so there are no GPU counters";
    } else if (!library_.Call("nvmlDeviceGetHandleByUUID", NameOf(uuid).c_str(), &device)) {
      sample.trouble = "NVML does not know " + NameOf(uuid) +
                       ", which may be a MIG instance, so it has no counters";
    } else {
      sample.values = ReadMetrics(device);
      std::array<char, kModelBytes + 1> model{};
      if (library_.Call("nvmlDeviceGetName", device, model.data(), kModelBytes))
        sample.model = model.data();
      if (meters_activity) {
        const ActivityMeter::Values activity =
            meters_.try_emplace(uuid, library_).first->second.Read(device);
        std::ranges::copy(activity, sample.values.end() - activity.size());
      }
      sample.time = abi::ReadClockNs(CLOCK_MONOTONIC);
    }
    return sample;
  }

  // By pid: the utilisation of each GPU that it has open.
  std::multimap<int64_t, double> ReadProcesses() {
    std::multimap<int64_t, double> found;
    if (!library_.Start()) return found;
    for (Device device : library_.Devices()) {
      Utilization busy{};
      if (device == nullptr || !library_.Call("nvmlDeviceGetUtilizationRates", device, &busy))
        continue;
      for (const int64_t pid : library_.ProcessesOn(device)) found.emplace(pid, busy.gpu);
    }
    return found;
  }

 private:
  template <typename Number = unsigned, typename... Arguments>
  std::optional<double> Get(const char* name, double unit, Arguments... arguments) const {
    Number value = 0;
    return library_.Call(name, arguments..., &value)
               ? std::optional(static_cast<double>(value) / unit)
               : std::nullopt;
  }

  decltype(Sample::values) ReadMetrics(Device device) const {
    Utilization busy{};
    Memory memory;
    const bool has_busy = library_.Call("nvmlDeviceGetUtilizationRates", device, &busy);
    const bool has_memory = library_.Call("nvmlDeviceGetMemoryInfo_v2", device, &memory);
    const auto when = [](bool is_known, auto value) {
      return is_known ? std::optional(static_cast<double>(value)) : std::nullopt;
    };
    const auto reasons = Get<uint64_t>("nvmlDeviceGetCurrentClocksEventReasons", 1, device);
    return {
        when(has_busy, busy.gpu),
        when(has_busy, busy.memory),
        when(has_memory, memory.used),
        Get("nvmlDeviceGetPowerUsage", 1000, device),
        Get("nvmlDeviceGetEnforcedPowerLimit", 1000, device),
        Get("nvmlDeviceGetClockInfo", 1, device, kSmClock),
        Get("nvmlDeviceGetClockInfo", 1, device, kMemoryClock),
        reasons ? reasons : Get<uint64_t>("nvmlDeviceGetCurrentClocksThrottleReasons", 1, device)};
  }

  Library library_;
  std::map<Uuid, ActivityMeter> meters_;
};

class Sampler {
 public:
  Sample Latest(const Uuid& uuid) {
    const std::lock_guard held(lock_);
    if (gpus_.size() >= kMaxGpus && !gpus_.contains(uuid)) return {};
    Wake();
    Gpu& gpu = gpus_[uuid];
    gpu.last_asked = Clock::now();
    return gpu.latest;
  }

  std::optional<double> UtilizationFor(int64_t pid) {
    const std::lock_guard held(lock_);
    Wake();
    wants_processes_ = true;
    const auto [first, last] = processes_.equal_range(pid);
    double sum = 0;
    for (auto gpu = first; gpu != last; ++gpu) sum += gpu->second;
    return first != last ? std::optional(sum / static_cast<double>(std::distance(first, last)))
                         : std::nullopt;
  }

 private:
  void Wake() {
    if (gpus_.empty()) asked_.notify_one();
    if (!std::exchange(has_thread_, true)) std::thread([this] { Run(); }).detach();
  }

  struct Gpu {
    Clock::time_point last_asked;
    Sample latest;
  };

  void Run() {
    Reader reader;
    for (std::unique_lock held(lock_);; asked_.wait_for(held, kPeriod)) {
      std::erase_if(
          gpus_, [](const auto& gpu) { return Clock::now() - gpu.second.last_asked > kIdleAfter; });
      asked_.wait(held, [&] { return !gpus_.empty() || wants_processes_; });
      if (std::exchange(wants_processes_, false)) {
        held.unlock();
        std::multimap<int64_t, double> processes = reader.ReadProcesses();
        held.lock();
        processes_ = std::move(processes);
      }
      // Only this thread removes entries.
      for (auto& [uuid, gpu] : gpus_) {
        held.unlock();
        Sample sample = reader.Read(uuid);
        held.lock();
        gpu.latest = std::move(sample);
      }
    }
  }

  std::mutex lock_;
  std::condition_variable asked_;
  std::map<Uuid, Gpu> gpus_;
  std::multimap<int64_t, double> processes_;
  bool wants_processes_ = false;
  bool has_thread_ = false;
};

Sampler& TheSampler() {
  static auto* sampler = new Sampler;  // never destroyed, as its thread may be stuck in NVML
  return *sampler;
}

}  // namespace

void MeterActivity(bool is_on) { meters_activity = is_on; }

Sample Latest(const Uuid& gpu) { return TheSampler().Latest(gpu); }

std::optional<double> UtilizationFor(int64_t pid) { return TheSampler().UtilizationFor(pid); }

}  // namespace tracerd::probes::nvml
