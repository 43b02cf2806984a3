#include "agent/cupti/cupti_source.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <optional>

#include "agent/core/agent.h"
#include "agent/core/guest.h"
#include "agent/cupti/collection.h"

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

// The one thread that calls CUPTI, and the requests to it.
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
    if (!has_thread_) return;
    const uint64_t request = ++requested_;
    changed_.notify_all();
    changed_.wait_for(held, kSettleLimit, [&] { return served_ >= request; });
  }

  static inline Collector* current = nullptr;

 private:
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
      } else if (collection_) {
        collection_->ForwardFilled();
      }
      held.lock();
      served_ = request;
      changed_.notify_all();
    }
  }

  // Returns when to come back.
  Clock::time_point Tick(bool wanted) {
    if (!wanted) {
      if (collection_) Report(collection_->Stop());
      collection_.reset();
      return Clock::time_point::max();
    }
    if (!collection_) {
      const DriverState driver = ProbeDriver();
      // Starting CUPTI first might initialise CUDA, fixing the visible devices and ruling out fork.
      if (driver == DriverState::kNotInitialized) return Clock::now() + kDriverPollPeriod;
      Report(driver == DriverState::kReady ? Start() : "no NVIDIA driver was found");
      if (!collection_) return Clock::time_point::max();
    }
    collection_->Flush();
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
      std::atexit(OnExit);  // CUDA is up, so this runs before its teardown
    }
    std::string failure = collection_.emplace(library_, OnFilled).Start();
    if (!failure.empty()) collection_.reset();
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

  // The thread's own.
  Library library_;
  std::optional<Collection> collection_;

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
  void AfterForkInChild() override { is_stale_ = true; }

 private:
  bool is_stale_ = true;
};

CuptiSource source;

}  // namespace

Source* GetSource() { return &source; }

}  // namespace tracerd::agent::cupti
