// Decides when the agent uses CUPTI, which it shares with the job's own profilers. It tells the
// daemon when it records, and why when it does not. Used by one thread at a time.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "agent/core/gpu_backend.h"
#include "agent/cupti/driver.h"
#include "agent/cupti/session.h"

namespace tracerd::agent::cupti {

using Clock = std::chrono::steady_clock;

inline constexpr std::chrono::seconds kLongestStart(kLongestGpuStartSeconds);

// What the job's own profilers have done.
struct Neighbours {
  uint32_t running = 0;  // a bit for each Profiler
  uint64_t runs = 0;
  // Before torch 2.16, Kineto stays subscribed once it has run.
  bool may_idle_on_subscription = false;
  // torch's source says that CUPTI can stay silent for others once Cuspy has used it.
  bool may_have_silenced_cupti = false;
  Clock::time_point busy_until{};
};

struct Wish {
  SourceSet sources = 0;  // of kDeviceSources
  bool is_expected = false;
  bool is_exiting = false;
  GpuBackend::Urgency urgency = GpuBackend::Urgency::kNone;
  Neighbours neighbours;
};

class Recorder {
 public:
  // `on_filled` is as for Session. `on_start` comes before each call that may take long.
  Recorder(void (*on_filled)(), void (*on_start)()) : on_filled_(on_filled), on_start_(on_start) {}

  // Returns when to call it again, if nothing changes.
  Clock::time_point Follow(const Wish& wish, DriverState driver);
  void ForwardFilled();
  // As GpuBackend::Ready.
  SourceSet ready() const { return ready_; }

 private:
  Clock::time_point Rest(const Wish& wish, DriverState driver);
  Clock::time_point Collect(const Wish& wish);
  void Start(const Wish& wish);
  CUptiResult Open(const Neighbours& neighbours);
  void Stop(const Wish& wish);
  void CatchUp(GpuBackend::Urgency urgency);
  void PublishCoverage();
  std::string Explain(CUptiResult result) const;
  void Report(const std::string& trouble);

  void (*on_filled_)();
  void (*on_start_)();
  bool has_library_ = false;
  Library library_;
  std::vector<std::string> other_copies_;
  std::optional<Session> session_;
  SourceSet ready_ = 0;

  // Set after a start has failed.
  std::optional<Clock::time_point> retry_at_;
  Clock::duration retry_pause_{};
  // Neighbours::runs when our clock was registered; empty if it may have been replaced since.
  std::optional<uint64_t> clock_set_after_;
  bool has_assumed_clock_ = false;
  // The GPU counts as recorded only once more work than this has arrived.
  std::optional<uint64_t> proof_after_;

  std::string trouble_;
  uint64_t trouble_since_ = 0;  // a stamp
};

}  // namespace tracerd::agent::cupti
