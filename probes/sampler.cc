#include "probes/sampler.h"

#include <condition_variable>
#include <mutex>
#include <random>
#include <thread>

#include "probes/proc_files.h"
#include "probes/process_reader.h"
#include "proto/clock.h"

namespace tracerd::probes {
namespace {

constexpr int64_t kSecond = 1'000'000'000;
// The kernel counts CPU time in steps of 10 ms.
constexpr int64_t kShortestUsagePeriod = kSecond / 5;
constexpr int kSamplesPerUsage = 5;
constexpr size_t kMaxWaitingThreads = 1U << 18;

}  // namespace

struct Sampler::Shared {
  void Run(SampleTarget target, const SamplerSettings& settings) {
    const int32_t pid = target.pid;
    ProcessReader reader(std::move(target));
    MachineReader machine(pid);
    int64_t core_wait = 0;
    const int64_t period = kSecond / settings.rate_hz;
    // Without jitter, a loop with our period would always be caught at the same place.
    std::minstd_rand random(pid);
    std::uniform_int_distribution<int64_t> pause(period / 2, period * 3 / 2);
    int64_t last = abi::ReadClockNs(CLOCK_MONOTONIC);
    int64_t due = last;
    int64_t usage_due = 0;
    for (std::unique_lock held(lock); !is_stopped;) {
      held.unlock();
      const int64_t now = abi::ReadClockNs(CLOCK_MONOTONIC);
      Sampling sampling = reader.Read(settings.with_native);
      sampling.since = std::max(last, now - kLongestGap * period);
      sampling.time = last = now;
      for (const ThreadSample& thread : sampling.threads) core_wait += thread.core_wait;
      if (now >= usage_due) {
        sampling.usage = proc::ReadUsage(pid);
        if (sampling.usage)
          sampling.usage->machine = machine.Read(now, std::exchange(core_wait, 0));
        usage_due = now + std::max(kShortestUsagePeriod, kSamplesPerUsage * period);
      }
      due = std::max(due, now - period) + pause(random);
      held.lock();
      native_trouble = reader.native_trouble();
      if (waiting_threads > kMaxWaitingThreads) sampling.threads.clear();
      waiting_threads += sampling.threads.size();
      taken.push_back(std::move(sampling));
      stopped.wait_until(held, std::chrono::steady_clock::time_point(std::chrono::nanoseconds(due)),
                         [&] { return is_stopped; });
    }
  }

  std::mutex lock;
  std::condition_variable stopped;
  bool is_stopped = false;
  std::vector<Sampling> taken;
  size_t waiting_threads = 0;
  std::string native_trouble;
};

Sampler::Sampler(int32_t pid, std::shared_ptr<const UniqueFd> memory,
                 const SamplerSettings& settings)
    : settings_(settings), shared_(std::make_shared<Shared>()) {
  SampleTarget target{pid, std::move(memory), settings.python_runtime, settings.python_minor};
  try {
    std::thread([shared = shared_, target = std::move(target), settings] {
      shared->Run(target, settings);
    }).detach();
  } catch (const std::system_error& error) {
    shared_->native_trouble = std::string("the daemon cannot start a thread: ") + error.what();
  }
}

Sampler::~Sampler() {
  const std::lock_guard held(shared_->lock);
  shared_->is_stopped = true;
  shared_->stopped.notify_one();
}

std::vector<Sampling> Sampler::Take() {
  const std::lock_guard held(shared_->lock);
  shared_->waiting_threads = 0;
  return std::exchange(shared_->taken, {});
}

std::string Sampler::NativeTrouble() const {
  const std::lock_guard held(shared_->lock);
  return shared_->native_trouble;
}

}  // namespace tracerd::probes
