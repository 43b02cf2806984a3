// Xid and ECC events from NVML, for the processes that had the GPU open. It needs no CUPTI.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <mutex>
#include <set>
#include <thread>

#include "probes/counter_writer.h"
#include "probes/nvml/nvml_library.h"
#include "probes/probe.h"
#include "proto/clock.h"
#include "trace/model/failures/gpu_faults.h"

namespace tracerd::probes {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxFaults = 256;
// A storm of one fault is recorded once in this time.
constexpr int64_t kRepeatPause = 10'000'000'000;
constexpr unsigned kWaitMs = 2000;
constexpr auto kRetryPeriod = 60s;
constexpr int kTimedOut = 10;

struct EventData {
  nvml::Device device;
  uint64_t type;
  uint64_t data;
  std::array<unsigned, 2> instance;
};

struct Fault {
  uint64_t number = 0;  // from 1
  int64_t time = 0;     // CLOCK_MONOTONIC
  model::GpuFault what;
  uint32_t device = 0;  // NVML's index
  std::string uuid;
  std::set<int64_t> pids;
};

// One for the host, with a thread that waits in NVML.
class FaultLog {
 public:
  FaultLog() {
    std::thread([this] { Run(); }).detach();
  }

  uint64_t count() const { return count_; }
  std::vector<Fault> Since(uint64_t number) {
    const std::lock_guard held(lock_);
    return {std::ranges::upper_bound(faults_, number, {}, &Fault::number), faults_.end()};
  }

 private:
  struct Gpu {
    nvml::Device device;
    std::string uuid;
    std::set<int64_t> pids;
  };

  void Run() {
    void* events = nullptr;
    while (!library_.Start() || !library_.Call("nvmlEventSetCreate", &events))
      std::this_thread::sleep_for(kRetryPeriod);
    for (nvml::Device device : library_.Devices()) gpus_.push_back(Watch(device, events));
    while (true) {
      // A GPU that has failed may no longer say who used it.
      for (Gpu& gpu : gpus_) gpu.pids = ProcessesOn(gpu);
      EventData event{};
      const int result = library_.Result("nvmlEventSetWait_v2", events, &event, kWaitMs);
      if (result == 0) {
        Add(event);
      } else if (result != kTimedOut) {
        std::this_thread::sleep_for(std::chrono::milliseconds(kWaitMs));
      }
    }
  }

  Gpu Watch(nvml::Device device, void* events) const {
    std::array<char, 96> uuid{};
    uint64_t supported = 0;
    if (device != nullptr &&
        library_.Call("nvmlDeviceGetSupportedEventTypes", device, &supported)) {
      library_.Call("nvmlDeviceGetUUID", device, uuid.data(), unsigned{uuid.size() - 1});
      library_.Call("nvmlDeviceRegisterEvents", device, supported & model::GpuFault::kAllKinds,
                    events);
    }
    return {device, uuid.data(), {}};
  }

  std::set<int64_t> ProcessesOn(const Gpu& gpu) const {
    const std::vector<int64_t> pids = library_.ProcessesOn(gpu.device);
    return {pids.begin(), pids.end()};
  }

  void Add(const EventData& event) {
    const auto gpu = std::ranges::find(gpus_, event.device, &Gpu::device);
    if (gpu == gpus_.end()) return;
    Fault fault{count_ + 1,
                abi::ReadClockNs(CLOCK_MONOTONIC),
                {event.type, event.type == model::GpuFault::kXid ? event.data : 0},
                static_cast<uint32_t>(gpu - gpus_.begin()),
                gpu->uuid,
                ProcessesOn(*gpu)};
    fault.pids.insert(gpu->pids.begin(), gpu->pids.end());
    const std::lock_guard held(lock_);
    const auto is_repeated = [&](const Fault& earlier) {
      return earlier.device == fault.device && earlier.what == fault.what &&
             earlier.pids == fault.pids && fault.time - earlier.time < kRepeatPause;
    };
    if (std::ranges::any_of(faults_, is_repeated)) return;
    if (faults_.size() == kMaxFaults) faults_.pop_front();
    faults_.push_back(std::move(fault));
    ++count_;
  }

  nvml::Library library_;
  std::vector<Gpu> gpus_;
  std::mutex lock_;
  std::deque<Fault> faults_;
  std::atomic<uint64_t> count_ = 0;
};

FaultLog& TheFaultLog() {
  static auto* log = new FaultLog;  // never destroyed, as its thread may be stuck in NVML
  return *log;
}

// The process's own index of the GPU if that is known, and else NVML's. Nothing if it is not its.
std::optional<uint32_t> IndexFor(const Fault& fault, const Request& request, int64_t pid) {
  for (const auto& [index, uuid] : request.gpus) {
    if (nvml::NameOf(uuid) == fault.uuid) return index;
  }
  return fault.pids.contains(pid) ? std::optional(fault.device) : std::nullopt;
}

class GpuFaultProbe final : public Probe {
 public:
  void Poll(const Subject& subject, std::span<Request* const> requests) override {
    if (requests.empty() || TheFaultLog().count() == seen_) return;
    for (const Fault& fault : TheFaultLog().Since(seen_)) {
      seen_ = fault.number;
      for (Request* request : requests) {
        const int64_t time = fault.time + request->epoch_offset;
        const auto index = IndexFor(fault, *request, subject.sample_target().pid);
        if (!index || !request->Holds(time)) continue;
        CounterWriter& track = tracks_[request]
                                   .try_emplace(*index, request->trace,
                                                model::GpuCounterTrack(request->process, *index))
                                   .first->second;
        track.AddInstant(fault.what.EventName(), time, fault.what.ToArgs(fault.uuid));
        track.Flush();
      }
    }
  }

  void Flush(const Request& /*request*/) override {}
  void Forget(const Request& request) override { tracks_.erase(&request); }

 private:
  uint64_t seen_ = 0;
  std::map<const Request*, std::map<uint32_t, CounterWriter>> tracks_;
};

}  // namespace

std::unique_ptr<Probe> MakeGpuFaultProbe() { return std::make_unique<GpuFaultProbe>(); }

}  // namespace tracerd::probes
