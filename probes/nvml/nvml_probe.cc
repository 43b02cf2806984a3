// NVML's readings of the GPUs that a process uses, as counters under that process's own indexes.
#include "base/text.h"
#include "probes/counter_writer.h"
#include "probes/nvml/nvml_sampler.h"
#include "probes/probe.h"

namespace tracerd::probes {
namespace {

static_assert(model::kGpuCounters.size() == nvml::kMetrics);

class GpuLog {
 public:
  GpuLog(const Request& request, uint32_t device)
      : counters_(request.trace, model::GpuCounterTrack(request.process, device)) {}

  void AddIfNew(const nvml::Sample& sample, int64_t time) {
    if (std::exchange(last_time_, time) == time) return;
    for (size_t i = 0; i < sample.values.size(); ++i) {
      if (sample.values[i]) counters_.Add(model::kGpuCounters[i], time, *sample.values[i]);
    }
  }
  void Flush() { counters_.Flush(); }

 private:
  CounterWriter counters_;
  int64_t last_time_ = 0;
};

class NvmlProbe final : public Probe {
 public:
  void Poll(const Subject& /*subject*/, std::span<Request* const> requests) override {
    for (Request* request : requests) {
      if (!request->IsOpen()) continue;
      for (const auto& [device, uuid] : request->gpus) {
        const nvml::Sample sample = nvml::Latest(uuid);
        if (!sample.trouble.empty()) request->notes["nvml"] = sample.trouble;
        const int64_t time = sample.time + request->epoch_offset;
        if (sample.time == 0 || !request->Holds(time)) continue;
        if (!sample.model.empty() && request->trace.processes()[request->process].gpu_model.empty())
          request->trace.EditProcess(request->process).gpu_model = ToValidUtf8(sample.model);
        logs_[request].try_emplace(device, *request, device).first->second.AddIfNew(sample, time);
      }
    }
  }

  void Flush(const Request& request) override {
    for (auto& [device, log] : logs_[&request]) log.Flush();
  }
  void Forget(const Request& request) override { logs_.erase(&request); }

 private:
  std::map<const Request*, std::map<uint32_t, GpuLog>> logs_;
};

}  // namespace

std::unique_ptr<Probe> MakeNvmlProbe() { return std::make_unique<NvmlProbe>(); }

}  // namespace tracerd::probes
