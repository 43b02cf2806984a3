#include "agent/cupti/cupti_source.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <utility>

#include "agent/core/agent.h"
#include "agent/core/gate.h"
#include "agent/core/gpu_backend.h"
#include "agent/core/guest.h"
#include "agent/core/switches.h"
#include "agent/core/threads.h"
#include "agent/cupti/session.h"
#include "agent/include/tracerd.h"

namespace tracerd::agent::cupti {
namespace {

using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

// At most this much is lost to kill -9.
constexpr milliseconds kFlushPeriod(100);
constexpr milliseconds kDriverPollPeriod(10);
constexpr milliseconds kSettleLimit(5000);

// The process that has called CUPTI. Its forked children must not: a flush there hangs.
std::atomic<pid_t> cupti_owner;

std::atomic<bool> profiler_runs;
// The driver may hold its lock meanwhile, so this thread must not wait for one that calls it.
thread_local bool is_inside_cuda_init = false;

// The thread that calls CUPTI, and the requests to it.
class Collector {
 public:
  explicit Collector(const Collector* parent) : parent_(parent) {}

  void Want(bool wanted) {
    const std::lock_guard held(lock_);
    if (wanted == wanted_ || exiting_) return;
    wanted_ = wanted;
    if (!has_thread_) has_thread_ = StartThread("tracerd-cupti", [] { current->Run(); });
    if (!has_thread_) Note(kSourceGpu, "the job may not start another thread");
    ++requested_;
    changed_.notify_all();
  }

  void Settle() {
    std::unique_lock held(lock_);
    if (!has_thread_ || is_inside_cuda_init) return;
    const uint64_t request = ++requested_;
    changed_.notify_all();
    changed_.wait_for(held, kSettleLimit, [&] { return served_ >= request; });
  }

  // Starts on the caller's thread, as NVIDIA's injection samples do, so that no kernel is missed.
  void StartHere() {
    const std::lock_guard working(work_lock_);
    if (IsWanted() && !session_ && !profiler_runs) Report(Start());
    const std::lock_guard held(lock_);
    ++requested_;
    changed_.notify_all();
  }

  static inline Collector* current = nullptr;

 private:
  bool IsWanted() {
    const std::lock_guard held(lock_);
    return wanted_;
  }

  static void OnFilled() {
    const std::lock_guard held(current->lock_);
    current->has_filled_ = true;
    current->changed_.notify_all();
  }

  static void OnExit() {
    if (cupti_owner != getpid()) return;
    {
      const std::lock_guard held(current->lock_);
      current->exiting_ = true;
      current->wanted_ = false;
    }
    current->Settle();
  }

  void Run() {
    std::unique_lock held(lock_);
    Clock::time_point next_tick = Clock::time_point::max();
    for (;;) {
      const auto has_work = [&] { return served_ != requested_ || has_filled_; };
      if (next_tick == Clock::time_point::max()) {
        changed_.wait(held, has_work);
      } else {
        changed_.wait_until(held, next_tick, has_work);
      }
      const uint64_t request = requested_;
      const bool wanted = wanted_;
      const bool is_due = request != served_ || Clock::now() >= next_tick;
      has_filled_ = false;
      held.unlock();
      if (is_due) {
        next_tick = Tick(wanted);
      } else {
        const std::lock_guard working(work_lock_);
        if (session_) session_->ForwardFilled();
      }
      held.lock();
      served_ = request;
      changed_.notify_all();
    }
  }

  // Returns when to come back.
  Clock::time_point Tick(bool wanted) {
    const DriverState driver = !wanted || knows_devices_ ? DriverState::kReady : ProbeDriver();
    if (wanted && driver == DriverState::kReady && !std::exchange(knows_devices_, true)) {
      DescribeDevices();
      std::atexit(OnExit);  // again, now that CUDA is up, so that it runs before CUDA's teardown
    }
    const std::lock_guard working(work_lock_);
    has_yielded_ = wanted && (has_yielded_ || profiler_runs);
    if (!wanted || has_yielded_) {
      SwitchSources(kSourceGpu, false);
      if (session_) Report(session_->Stop());
      session_.reset();
      if (has_yielded_ && driver != DriverState::kAbsent) {
        Report(
            "torch.profiler recorded CUDA activity in this process, so tracerd stopped doing so");
      }
      return Clock::time_point::max();
    }
    if (!session_) {
      // Starting CUPTI first might initialise CUDA, fixing the visible devices and ruling out fork.
      if (driver == DriverState::kNotInitialized) return Clock::now() + kDriverPollPeriod;
      Report(driver == DriverState::kReady ? Start() : "no NVIDIA driver was found");
      if (!session_) return Clock::time_point::max();
    }
    session_->Flush();
    return Clock::now() + kFlushPeriod;
  }

  std::string Start() {
    if (cupti_owner != 0 && cupti_owner != getpid()) {
      return "the process was forked from one that uses CUDA";
    }
    if (cupti_owner == 0) {
      std::string failure = LoadLibrary(library_);
      if (!failure.empty()) return failure;
      cupti_owner = getpid();
      std::atexit(OnExit);
    }
    std::string failure = session_.emplace(library_, OnFilled).Start();
    if (!failure.empty()) session_.reset();
    SwitchSources(kSourceGpu, failure.empty());
    return failure;
  }

  static void Report(const std::string& trouble) {
    Note(kSourceGpu, trouble.empty() ? nullptr : trouble.c_str());
  }

  std::mutex lock_;
  std::condition_variable changed_;
  bool wanted_ = false;
  bool exiting_ = false;
  bool has_thread_ = false;
  bool has_filled_ = false;
  uint64_t requested_ = 0;
  uint64_t served_ = 0;

  bool knows_devices_ = false;  // the thread's own

  // Never held while calling the driver, and taken before lock_.
  std::mutex work_lock_;
  bool has_yielded_ = false;
  Library library_;
  std::optional<Session> session_;

  [[maybe_unused]] const Collector* parent_;  // abandoned at the fork, with its thread
};

class CuptiSource final : public Source {
 public:
  void Apply(SourceSet wanted) override {
    if (is_stale_) Collector::current = new Collector(Collector::current);
    is_stale_ = false;
    Collector::current->Want((wanted & kSourceGpu) != 0);
  }
  void Settle() override { Collector::current->Settle(); }
  void AfterForkInChild() override {
    is_stale_ = true;
    SwitchSources(kSourceGpu, false);
  }

 private:
  bool is_stale_ = true;
};

CuptiSource source;

}  // namespace

void YieldToProfiler(bool is_running) {
  profiler_runs = is_running;
  if (is_running) AddGpuSource();
}

// The driver calls this from cuInit, if CUDA_INJECTION64_PATH names this library.
extern "C" TRACERD_API int InitializeInjection() {
  const ErrnoSaver saver;
  is_inside_cuda_init = true;
  Attach(GpuSource::kLater);
  AddGpuSource();
  if (gate.region.load() != nullptr) Collector::current->StartHere();
  is_inside_cuda_init = false;
  return 1;
}

}  // namespace tracerd::agent::cupti

namespace tracerd::agent {

Source* GetGpuSource() { return &cupti::source; }

}  // namespace tracerd::agent
