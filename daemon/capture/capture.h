// One capture, from its request to its finished file.
//
//   kDelayed -> kRunning -> kClosing -> kWriting -> kDone
//
// In kClosing the windows are shut, and it waits a bounded time for the agents to hand over late
// device records and for the exit statuses of processes that have just died.
#pragma once

#include <chrono>
#include <list>
#include <string>
#include <vector>

#include "daemon/agents/recording.h"
#include "daemon/agents/refusals.h"
#include "daemon/capture/capture_store.h"
#include "daemon/capture/capture_writer.h"
#include "daemon/runtime/settings.h"
#include "proto/tracerd.pb.h"

namespace tracerd::capture {

class Capture {
 public:
  using Clock = std::chrono::steady_clock;
  enum class Phase { kDelayed, kRunning, kClosing, kWriting, kDone };

  // `limits` must outlive it.
  Capture(v1::StartCaptureRequest request, SourceSet sources, CaptureStore::NewFile file,
          DiskLimits disk, const runtime::Limits& limits, decode::HostClock& clock);

  const std::string& id() const { return trace_.info().id; }
  const v1::StartCaptureRequest& request() const { return request_; }
  const runtime::Owner& owner() const { return origin_.owner; }
  uint64_t bytes() const { return writer_.state().bytes; }
  uint64_t token() const { return window_.capture; }
  Phase phase() const { return phase_; }
  v1::Capture Describe() const;
  // The value of TRACERD_RUN for a job that this capture is to record.
  std::string RunVariable() const;

  // The processes record, or have been given long enough.
  bool HasStarted() const { return has_started_; }
  // The disk is behind, and the rings should hold the events for now.
  bool IsBackedUp() const;

  // True once, when the delay is over and processes should be offered.
  bool BeginIfDue();
  void Offer(agents::TracedProcess& process);
  // Takes the process in or lets it go, if its new rank changes whether it is selected.
  void Reconsider(agents::TracedProcess& process);
  // Warns, if the process is one that it would have recorded.
  void OnRefused(const agents::Refusal& refusal);
  // Call after its last drain.
  void OnProcessGone(agents::TracedProcess& process);
  // Call after each drain.
  void Advance();
  void Stop(const std::string& reason);
  void WarnOnce(const std::string& warning);
  void SetExit(const v1::ProcessExit& exit);

 private:
  struct PendingExit {
    uint32_t process;
    std::shared_ptr<probes::ExitWatch> watch;
    Clock::time_point since;
  };

  bool CountsSteps() const {
    return (window_.steps | window_.skip_steps | window_.first_step) != 0;
  }
  std::list<agents::Recording>::iterator RecordingOf(const agents::TracedProcess& process);
  void StopIfDue(Clock::time_point now);
  void AdvanceRunning(Clock::time_point now);
  void AdvanceClosing(Clock::time_point now);
  void FollowSteps();
  bool IsWorker(const agents::Recording& recording) const;
  void Observe(const agents::Recording& recording);
  bool AllHaveApplied() const;
  void WarnOfSilentProcesses(const char* consequence);
  std::string StepAdvice() const;
  std::string StepWarning() const;
  void PollExits(Clock::time_point now);
  void Flush();
  int64_t TraceTimeNow() const;

  v1::StartCaptureRequest request_;
  CaptureStore::NewFile origin_;  // the writer has its descriptor
  const runtime::Limits& limits_;
  abi::Window window_;
  decode::HostClock& clock_;
  int64_t epoch_offset_;
  model::TraceBuilder trace_;
  CaptureWriter writer_;
  std::list<agents::Recording> recordings_;
  std::vector<PendingExit> pending_exits_;

  Phase phase_ = Phase::kDelayed;
  Clock::time_point phase_began_ = Clock::now();
  Clock::time_point last_flush_ = Clock::now();
  std::optional<Clock::time_point> first_opened_;
  bool has_started_ = false;
  bool has_seen_step_ = false;
  std::optional<std::string> closing_rule_;  // of the steps that closed a window
};

}  // namespace tracerd::capture
