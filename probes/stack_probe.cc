// The sources `samples` and `native`: a process's stacks, its use of CPU, memory and I/O, and what
// the machine allows it. One sampler serves all recordings, at the highest rate that any of them
// wants.
#include <algorithm>
#include <cmath>

#include "probes/counter_writer.h"
#include "probes/probe.h"
#include "probes/sample_writer.h"
#include "probes/sampler.h"
#include "proto/clock.h"
#include "trace/model/coverage.h"

namespace tracerd::probes {
namespace {

constexpr int64_t kSecond = 1'000'000'000;
// A busy host often keeps the sampler waiting for less than this, which is no gap in the coverage.
constexpr int64_t kShortestGap = kSecond / 4;

// What the sampler can read at present.
struct Reach {
  bool has_stacks = false;
  bool has_native = false;
};

// One recording's samples.
class SampleLog {
 public:
  explicit SampleLog(const Request& request)
      : request_(request),
        samples_(request.trace, request.process, request.epoch_offset),
        counters_(request.trace, model::UsageCounterTrack(request.process)) {}

  void Add(const Sampling& sampling, Reach reach) {
    if (!request_.Holds(sampling.time + request_.epoch_offset)) return;
    if (sampling.since - last_time_ > kShortestGap) Cover({}, last_time_);
    Cover(reach, sampling.since);
    last_time_ = sampling.time;
    model::Process& process = request_.trace.EditProcess(request_.process);
    process.samples += sampling.threads.size();
    process.torn_samples += sampling.torn.size();
    if (sampling.usage) AddUsage(sampling.time, *sampling.usage);
    if (request_.on_sampling) return request_.on_sampling(sampling);
    runs_.Add(sampling, [&](const SampleRun& run) { samples_.AddRun(run); });
  }

  // A sampler can be stuck for as long as its process is, and then says nothing.
  void NoticeSilence(int64_t now) {
    if (request_.IsOpen() &&
        now - last_time_ > kShortestGap + kLongestGap * kSecond / request_.sample_rate_hz) {
      Cover({}, last_time_);
    }
  }

  void Flush() {
    for (const auto& [tid, run] : runs_.open()) samples_.AddRun(run);
    runs_.Clear();
    samples_.Flush();
    counters_.Flush();
  }

 private:
  void Cover(Reach reach, int64_t from) {
    const int64_t time = std::max(from + request_.epoch_offset, request_.window.start);
    const auto set = [&](const std::string& source, bool is_on) {
      if (is_on == model::IsRecording(request_.trace.processes()[request_.process], source)) return;
      model::Process& process = request_.trace.EditProcess(request_.process);
      is_on ? model::BeginCoverage(process, source, time)
            : model::EndCoverage(process, source, time);
    };
    set("samples", reach.has_stacks);
    set("native", reach.has_native && request_.Wants(kSourceNative));
  }

  void AddUsage(int64_t time, const Usage& usage) {
    const auto add = [&](const model::ProbeCounter& counter, double value) {
      counters_.Add(counter, time + request_.epoch_offset, std::round(value));
    };
    const double seconds = static_cast<double>(time - last_usage_time_) / kSecond;
    const auto add_rate = [&](const model::ProbeCounter& counter, std::optional<uint64_t> now,
                              std::optional<uint64_t> before) {
      if (now && before) add(counter, static_cast<double>(*now - *before) / seconds);
    };
    add(model::kResidentCounter, static_cast<double>(usage.resident_bytes));
    if (last_usage_time_ != 0) {
      add(model::kCpuCounter,
          static_cast<double>(usage.cpu_ns - last_usage_.cpu_ns) / 1e7 / seconds);
      add_rate(model::kReadCounter, usage.read_bytes, last_usage_.read_bytes);
      add_rate(model::kWrittenCounter, usage.written_bytes, last_usage_.written_bytes);
      add_rate(model::kMajorFaultsCounter, usage.major_faults, last_usage_.major_faults);
    }
    AddMachine(time, usage.machine);
    last_usage_ = usage;
    last_usage_time_ = time;
  }

  void AddMachine(int64_t time, const MachineState& machine) {
    const auto add = [&](const model::ProbeCounter& counter, std::optional<double> value,
                         double factor = 1) {
      if (value)
        counters_.Add(counter, time + request_.epoch_offset,
                      std::round(*value * factor * 100) / 100);
    };
    if (machine.usable_cores != 0) add(model::kUsableCoresCounter, machine.usable_cores);
    add(model::kCpuQuotaCounter, machine.quota_cores);
    add(model::kThrottlingCounter, machine.throttled_share, 100);
    add(model::kMemoryLimitCounter, machine.memory_limit);
    add(model::kUseOfCoresCounter, machine.busy_cores);
    add(model::kActiveThreadsCounter, machine.active_threads);
  }

  const Request& request_;
  SampleRuns runs_;
  SampleWriter samples_;
  CounterWriter counters_;
  int64_t last_time_ = 0;
  Usage last_usage_;
  int64_t last_usage_time_ = 0;
};

class StackProbe final : public Probe {
 public:
  void Poll(const Subject& subject, std::span<Request* const> requests) override {
    SamplerSettings wanted;
    for (const Request* request : requests) {
      if (!request->Wants(kSourceSamples) || request->sample_rate_hz == 0) continue;
      logs_.try_emplace(request, *request);
      if (!request->IsOpen()) continue;
      wanted.rate_hz = std::max(wanted.rate_hz, request->sample_rate_hz);
      wanted.with_native |= request->Wants(kSourceNative);
    }
    if (logs_.empty()) return sampler_.reset();

    const SampleTarget target = subject.sample_target();
    if (sampler_) PassOnSamples(target);
    for (Request* request : requests) {
      if (request->Wants(kSourceSamples) && !target.memory) {
        request->notes["samples"] =
            "the process cannot open /proc/self/mem; mount /proc, and leave it dumpable";
      }
      if (request->Wants(kSourceNative) && !native_trouble_.empty())
        request->notes["native"] = native_trouble_;
    }
    if (wanted.rate_hz == 0 || subject.HasExited()) return sampler_.reset();
    Run(wanted, target);
  }

  void Flush(const Request& request) override {
    if (const auto log = logs_.find(&request); log != logs_.end()) log->second.Flush();
  }
  void Forget(const Request& request) override { logs_.erase(&request); }

 private:
  void PassOnSamples(const SampleTarget& target) {
    const int64_t now = abi::ReadClockNs(CLOCK_MONOTONIC);
    const std::vector<Sampling> taken = sampler_->Take();
    native_trouble_ = sampler_->NativeTrouble();
    const SamplerSettings& settings = sampler_->settings();
    const bool has_native = target.memory && settings.with_native && native_trouble_.empty();
    const Reach reach{has_native || (target.memory && settings.python_runtime != 0), has_native};
    for (auto& [request, log] : logs_) {
      for (const Sampling& sampling : taken) log.Add(sampling, reach);
      log.NoticeSilence(now);
    }
  }

  void Run(SamplerSettings wanted, const SampleTarget& target) {
    // The interpreter is announced once. A process that kept changing it must not get a thread each
    // time.
    if (sampler_ && sampler_->settings().python_runtime != 0) {
      wanted.python_runtime = sampler_->settings().python_runtime;
      wanted.python_minor = sampler_->settings().python_minor;
    } else if (target.python_runtime != 0) {
      wanted.python_runtime = target.python_runtime;
      wanted.python_minor = target.python_minor;
    }
    if (sampler_ && sampler_->settings() == wanted) return;
    sampler_ = std::make_unique<Sampler>(target.pid, target.memory, wanted);
    native_trouble_.clear();
  }

  std::map<const Request*, SampleLog> logs_;
  std::unique_ptr<Sampler> sampler_;
  std::string native_trouble_;
};

}  // namespace

std::unique_ptr<Probe> MakeStackProbe() { return std::make_unique<StackProbe>(); }

}  // namespace tracerd::probes
