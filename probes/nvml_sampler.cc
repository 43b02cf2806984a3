#include "probes/nvml_sampler.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "proto/clock.h"

namespace tracerd::probes::nvml {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// NVML itself averages over 1/6 s or more.
constexpr auto kPeriod = 100ms;
constexpr auto kIdleAfter = 2s;
constexpr size_t kMaxGpus = 256;

// Declared here so that the daemon builds without nvml.h. The tests' stand-in is compiled with it.
using Device = void*;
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
struct ProcessInfo {
  unsigned pid;
  uint64_t used_bytes;
  std::array<unsigned, 2> instance;
};
constexpr size_t kMaxProcesses = 1024;
constexpr int kSmClock = 1;
constexpr int kMemoryClock = 2;

class Library {
 public:
  Sample Read(const Uuid& uuid) {
    Sample sample;
    Device device = nullptr;
    if (!Start()) {
      sample.trouble =
          "the daemon cannot start NVML (libnvidia-ml.so.1), so there are no GPU counters";
    } else if (!Call("nvmlDeviceGetHandleByUUID", NameOf(uuid).c_str(), &device)) {
      sample.trouble = "NVML does not know " + NameOf(uuid) +
                       ", which may be a MIG instance, so it has no counters";
    } else {
      sample.values = ReadMetrics(device);
      sample.time = abi::ReadClockNs(CLOCK_MONOTONIC);
    }
    return sample;
  }

  // By pid: the utilisation of each GPU that it has open.
  std::multimap<int64_t, double> ReadProcesses() {
    std::multimap<int64_t, double> found;
    unsigned gpus = 0;
    if (!Start() || !Call("nvmlDeviceGetCount_v2", &gpus)) return found;
    std::vector<ProcessInfo> processes(kMaxProcesses);
    for (unsigned index = 0; index < gpus; ++index) {
      Device device = nullptr;
      Utilization busy{};
      unsigned count = processes.size();
      if (!Call("nvmlDeviceGetHandleByIndex_v2", index, &device) ||
          !Call("nvmlDeviceGetUtilizationRates", device, &busy) ||
          !Call("nvmlDeviceGetComputeRunningProcesses_v3", device, &count, processes.data())) {
        continue;
      }
      for (unsigned i = 0; i < count; ++i) found.emplace(processes[i].pid, busy.gpu);
    }
    return found;
  }

 private:
  bool Start() {
    if (library_ == nullptr) library_ = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    return is_ready_ = is_ready_ || (library_ != nullptr && Call("nvmlInit_v2"));
  }

  static std::string NameOf(const Uuid& uuid) {
    std::string name = "GPU";
    for (size_t i = 0; i < uuid.size(); ++i) {
      name +=
          fmt::format("{}{:02x}", i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "", uuid[i]);
    }
    return name;
  }

  template <typename... Arguments>
  bool Call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
    return function != nullptr && function(arguments...) == 0;
  }

  template <typename Number = unsigned, typename... Arguments>
  std::optional<double> Get(const char* name, double unit, Arguments... arguments) const {
    Number value = 0;
    return Call(name, arguments..., &value) ? std::optional(static_cast<double>(value) / unit)
                                            : std::nullopt;
  }

  decltype(Sample::values) ReadMetrics(Device device) const {
    Utilization busy{};
    Memory memory;
    const bool has_busy = Call("nvmlDeviceGetUtilizationRates", device, &busy);
    const bool has_memory = Call("nvmlDeviceGetMemoryInfo_v2", device, &memory);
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

  void* library_ = nullptr;
  bool is_ready_ = false;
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
    Library library;
    for (std::unique_lock held(lock_);; asked_.wait_for(held, kPeriod)) {
      std::erase_if(
          gpus_, [](const auto& gpu) { return Clock::now() - gpu.second.last_asked > kIdleAfter; });
      asked_.wait(held, [&] { return !gpus_.empty() || wants_processes_; });
      if (std::exchange(wants_processes_, false)) {
        held.unlock();
        std::multimap<int64_t, double> processes = library.ReadProcesses();
        held.lock();
        processes_ = std::move(processes);
      }
      // Only this thread removes entries.
      for (auto& [uuid, gpu] : gpus_) {
        held.unlock();
        Sample sample = library.Read(uuid);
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

Sample Latest(const Uuid& gpu) { return TheSampler().Latest(gpu); }

std::optional<double> UtilizationFor(int64_t pid) { return TheSampler().UtilizationFor(pid); }

}  // namespace tracerd::probes::nvml
