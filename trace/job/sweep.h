// Walks through a rank's time, across its threads and streams, and gives each moment its cause.
#pragma once

#include <functional>
#include <string>

#include "trace/job/gap_sampler.h"
#include "trace/job/job.h"
#include "trace/job/lane.h"

namespace tracerd::job {

// The segments of one thread alone.
Lane ThreadLane(const RankProfile& profile, const std::string& tid);

class Sweep {
 public:
  using Sink = std::function<void(const Segment&)>;
  enum class Scope : uint8_t {
    kProcess,
    kHost,         // as if there were no GPU, but with the waits for it
    kThread,       // that thread and the GPU, without the threads that help it
    kThreadAlone,  // nor the GPU, but with the waits for it
  };

  Sweep(const RankProfile& profile, const std::string& tid, Scope scope);

  // `watcher` sees all device work, in order, by the time that Finish returns.
  void WatchDevice(Sink watcher);
  // Cuts the interval into segments. Intervals must come in order.
  void Over(Interval interval, const Sink& sink);
  void Finish() { device_.Peek(model::kMaxTime); }
  const LikeGaps& like_gaps() const { return sampler_.like_gaps(); }

 private:
  // The segment that covers `now_`, or null. `until_` is lowered to when that changes.
  const Segment* Current(Lane& lane);
  void ForgetLeadFromBefore(int64_t time);
  Segment OnHost();
  Interval UntilNextEvent();
  void AddSample(Segment& segment, Interval whole);
  Segment WithDevice(Segment host);
  bool IsUnrecorded(const Segment* next);
  Segment WhileIdle(Segment host, const Segment* next);

  const RankProfile& profile_;
  GapSampler sampler_;
  Interval interval_;
  Lane core_waits_;
  Lane thread_;
  Lane helpers_;
  Lane pauses_;
  Lane syncs_;
  Lane host_collectives_;
  Lane device_;
  Lane device_collectives_;
  bool has_device_ = false;
  bool has_launches_ = true;
  Lane unrecorded_;
  CauseSet unseen_on_device_ = 0;

  int64_t now_ = 0;
  int64_t until_ = 0;
  int64_t last_event_end_ = -model::kMaxTime;
  int64_t last_pause_end_ = -model::kMaxTime;
  int64_t idle_since_ = -model::kMaxTime;
  // No work has been seen since the GPU's recording began again.
  bool is_after_gap_ = false;
  bool states_coverage_ = false;  // the trace says when it recorded
  int64_t first_work_ = -model::kMaxTime;
  // How far the host could be ahead of the GPU had it not waited for it, and where it waited.
  int64_t lead_ = 0;
  Segment lead_lost_in_;
  Segment last_sync_;
  int64_t waited_in_sync_ = 0;
  int64_t last_interval_start_ = -model::kMaxTime;
};

}  // namespace tracerd::job
