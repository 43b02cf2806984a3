#include "agent/cupti/cupti_source.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "agent/core/agent.h"
#include "agent/core/guest.h"
#include "agent/core/switches.h"
#include "agent/core/threads.h"
#include "agent/cupti/recorder.h"
#include "agent/include/tracerd.h"

namespace tracerd::agent::cupti {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kFirstDriverPoll = 10ms;
constexpr Clock::duration kLongestDriverPoll = 1s;
constexpr Clock::duration kSettleLimit = 5s;
// The injection gives the other thread this long, which may itself be waiting for cuInit to end.
constexpr Clock::duration kInjectionPatience = 2s;
// Under TEARDOWN_CUPTI=1, a thread of Kineto's subscribes just after a profile, to unload CUPTI.
constexpr Clock::duration kTeardownPause = 1s;

// The driver may hold its lock meanwhile, so this thread must not wait for one that calls it.
thread_local bool is_inside_cuda_init = false;
// Until a program shows that it may use CUDA, the driver is not loaded for it.
std::atomic<bool> may_load_driver;

enum class Injection : uint8_t { kNone, kOurs, kAnothers };

Injection FindInjection() {
  const char* path = std::getenv("CUDA_INJECTION64_PATH");
  if (path == nullptr || *path == '\0') return Injection::kNone;
  return std::string_view(path).find("libtracerd.so") != std::string_view::npos
             ? Injection::kOurs
             : Injection::kAnothers;
}

// The thread that calls CUPTI, and the requests to it.
class Collector {
 public:
  explicit Collector(const Collector* parent) : parent_(parent) {
    if (parent == nullptr) return;
    wish_.neighbours = parent->wish_.neighbours;
    ready_ = kDeviceSources;
  }

  void Want(SourceSet sources, bool is_expected) {
    const std::lock_guard held(lock_);
    if (wish_.is_exiting || (sources == wish_.sources && is_expected == wish_.is_expected)) return;
    if ((sources & ~wish_.sources) != 0) overdue_at_ = Clock::now() + kLongestStart;
    wish_.sources = sources;
    wish_.is_expected = is_expected;
    driver_poll_ = kFirstDriverPoll;
    if (!has_thread_) has_thread_ = StartThread("tracerd-cupti", [] { Current()->Run(); });
    if (!has_thread_) {
      Note(kSourceKernels, "the job may not start another thread");
      ready_ = kDeviceSources;
    }
    Request();
  }

  template <typename Edit>
  void Amend(Edit edit) {
    const std::lock_guard held(lock_);
    edit(wish_);
  }

  SourceSet Ready() {
    const std::lock_guard held(lock_);
    return ReadyLocked();
  }

  bool IsStarting() {
    const std::lock_guard held(lock_);
    return (wish_.sources & ~ReadyLocked()) != 0;
  }

  void Settle(Clock::duration limit, bool waits_for_start) {
    std::unique_lock held(lock_);
    if (!has_thread_ || is_inside_cuda_init) return;
    const uint64_t request = Request();
    changed_.wait_for(held, limit,
                      [&] { return served_ >= request || (is_in_start_ && !waits_for_start); });
  }

  // Only a start is worth a long wait. Anything else may be stuck behind a lock of the caller's.
  void SettleThroughStart() {
    Settle(kSettleLimit, true);
    std::unique_lock held(lock_);
    if (!is_in_start_) return;
    held.unlock();
    Settle(kLongestStart, true);
  }

  // Starts on the caller's thread, as NVIDIA's injection samples do, so that no kernel is missed.
  void StartHere() {
    const std::unique_lock working(work_lock_,
                                   std::chrono::system_clock::now() + kInjectionPatience);
    std::unique_lock held(lock_);
    if (working.owns_lock() && has_thread_) {
      const Wish wish = wish_;
      held.unlock();
      recorder_.Follow(wish, DriverState::kReady);
      held.lock();
      is_in_start_ = false;
      ready_ = recorder_.ready();
    }
    driver_poll_ = kFirstDriverPoll;
    Request();
  }

  // Null in a forked child until it has attached.
  static Collector* Current() { return owner == getpid() ? current.load() : nullptr; }
  // Call under the agent's lock.
  static Collector& Make() {
    if (Current() == nullptr) {
      current = new Collector(current);
      owner = getpid();
    }
    return *current;
  }

 private:
  uint64_t Request() {
    changed_.notify_all();
    return ++requested_;
  }

  SourceSet ReadyLocked() const {
    const bool is_overdue = (wish_.sources & ~ready_) != 0 && Clock::now() > overdue_at_;
    return is_overdue ? kDeviceSources : ready_;
  }

  static void OnFilled() {
    Collector& self = *current;
    const std::lock_guard held(self.lock_);
    self.has_filled_ = true;
    self.changed_.notify_all();
  }

  static void OnStart() {
    Collector& self = *current;
    self.StopAtExit();
    const std::lock_guard held(self.lock_);
    self.is_in_start_ = true;
    self.ready_ = 0;
    self.overdue_at_ = Clock::now() + kLongestStart;
    self.changed_.notify_all();
  }

  // Once in the injection, and again when CUDA is up, so that it runs before CUDA's teardown.
  void StopAtExit() {
    if (!std::exchange(is_inside_cuda_init ? has_early_exit_handler_ : has_exit_handler_, true))
      std::atexit(OnExit);
  }

  static void OnExit() {
    Collector* self = Current();
    if (self == nullptr) return;
    {
      const std::lock_guard held(self->lock_);
      if (std::exchange(self->wish_.is_exiting, true)) return;
      self->wish_.sources = 0;
    }
    // CUDA must not be torn down under a thread that is starting CUPTI.
    self->SettleThroughStart();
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
      has_filled_ = false;
      if (served_ != requested_ || Clock::now() >= next_tick) {
        next_tick = Tick(held);
        continue;
      }
      held.unlock();
      {
        const std::lock_guard working(work_lock_);
        recorder_.ForwardFilled();
      }
      held.lock();
    }
  }

  // Returns when to come back.
  Clock::time_point Tick(std::unique_lock<std::mutex>& held) {
    const uint64_t request = requested_;
    const bool needs_driver = wish_.is_expected;
    held.unlock();
    if (needs_driver && driver_ != DriverState::kReady) {
      driver_ = ProbeDriver(may_load_driver);
      if (driver_ == DriverState::kReady) {
        DescribeDevices();
        StopAtExit();
      }
    }
    const std::lock_guard working(work_lock_);
    held.lock();
    // The wish is read only now, as the injection may have taken long. A new one needs a probe.
    const Wish wish = wish_;
    if (wish.is_expected && !needs_driver) return Clock::now();
    wish_.urgency = GpuBackend::Urgency::kNone;
    held.unlock();
    Clock::time_point next = recorder_.Follow(wish, driver_);
    held.lock();
    if (needs_driver && driver_ == DriverState::kNotInitialized) {
      next = std::min(next, Clock::now() + driver_poll_);
      driver_poll_ = std::min(driver_poll_ * 5 / 4, kLongestDriverPoll);
    }
    // A libcupti that the start has loaded has exit handlers too, which must run after ours.
    if (is_in_start_ && !std::exchange(has_late_exit_handler_, true)) std::atexit(OnExit);
    is_in_start_ = false;
    ready_ = recorder_.ready();
    served_ = request;
    changed_.notify_all();
    return next;
  }

  static inline std::atomic<Collector*> current;
  static inline std::atomic<pid_t> owner;

  std::mutex lock_;
  std::condition_variable changed_;
  Wish wish_;
  bool has_thread_ = false;
  bool has_filled_ = false;
  bool is_in_start_ = false;
  SourceSet ready_ = 0;
  Clock::time_point overdue_at_;
  Clock::duration driver_poll_ = kFirstDriverPoll;
  uint64_t requested_ = 0;
  uint64_t served_ = 0;

  // The thread's own.
  DriverState driver_ = DriverState::kNotInitialized;
  bool has_exit_handler_ = false;
  bool has_late_exit_handler_ = false;

  // Held while calling CUPTI, which may call the driver. Taken before lock_.
  std::timed_mutex work_lock_;
  bool has_early_exit_handler_ = false;
  Recorder recorder_{OnFilled, OnStart};

  [[maybe_unused]] const Collector* parent_;  // abandoned at the fork, with its thread
};

class CuptiSource final : public GpuBackend {
 public:
  void OnJobUsesGpu() override { may_load_driver = true; }
  void Expect(bool is_expected) override { is_expected_ = is_expected; }
  void Apply(SourceSet wanted) override {
    Collector::Make().Want(wanted & kDeviceSources, is_expected_);
  }
  SourceSet Ready() override {
    Collector* collector = Collector::Current();
    return collector != nullptr ? collector->Ready() : kDeviceSources;
  }
  bool IsStarting() override {
    Collector* collector = Collector::Current();
    return collector != nullptr && collector->IsStarting();
  }
  void Settle() override {
    if (Collector* collector = Collector::Current()) collector->Settle(kSettleLimit, false);
  }
  void AwaitStart() override {
    if (Collector* collector = Collector::Current()) collector->SettleThroughStart();
  }
  void CatchUp(Urgency urgency) override {
    if (Collector* collector = Collector::Current())
      collector->Amend([&](Wish& wish) { wish.urgency = std::max(wish.urgency, urgency); });
  }
  void AfterForkInChild() override { SwitchSources(kDeviceSources, false); }

 private:
  bool is_expected_ = false;
};

CuptiSource source;

}  // namespace

void YieldToProfiler(Profiler profiler, bool is_running) {
  AddSource(&source);
  Collector* collector = Collector::Current();
  if (collector == nullptr) return;
  const char* teardown = std::getenv("TEARDOWN_CUPTI");
  const bool tears_down = teardown != nullptr && std::string_view(teardown) == "1";
  const uint32_t bit = 1U << static_cast<int>(profiler);
  collector->Amend([&](Wish& wish) {
    Neighbours& neighbours = wish.neighbours;
    if (((neighbours.running & bit) != 0) == is_running) return;
    neighbours.running ^= bit;
    ++neighbours.runs;
    if (profiler == Profiler::kCuspy) return void(neighbours.may_have_silenced_cupti = true);
    // Under another's injection, that is who holds the subscription.
    neighbours.may_idle_on_subscription = !tears_down && FindInjection() != Injection::kAnothers;
    if (tears_down && !is_running) neighbours.busy_until = Clock::now() + kTeardownPause;
  });
  collector->Settle(is_running ? kLongestStart : kSettleLimit, true);
}

void WatchForCuda(std::string_view package_roots) {
  SetPackageRoots(package_roots);
  if (FindInjection() != Injection::kOurs) AddSource(&source);
}

// The driver calls this from cuInit, if CUDA_INJECTION64_PATH names this library.
extern "C" TRACERD_API int InitializeInjection() {
  const ErrnoSaver saver;
  is_inside_cuda_init = true;
  NoteDriverIsInitialized();
  Attach(GpuSource::kLater);
  AddGpuSource();
  if (Collector* collector = Collector::Current()) collector->StartHere();
  is_inside_cuda_init = false;
  return 1;
}

}  // namespace tracerd::agent::cupti

namespace tracerd::agent {

GpuBackend& GetGpuBackend() { return cupti::source; }

}  // namespace tracerd::agent
