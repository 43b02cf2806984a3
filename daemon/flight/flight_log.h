// One process in the flight recorder, from when it attaches until some time after it has gone.
#pragma once

#include "daemon/agents/recording.h"
#include "daemon/flight/detail_pacer.h"
#include "daemon/flight/vitals.h"
#include "proto/tracerd.pb.h"

namespace tracerd::flight {

class FlightLog {
 public:
  // `settings` must outlive it.
  FlightLog(agents::TracedProcess& process, const runtime::FlightSettings& settings,
            const decode::HostClock& clock, int64_t epoch_offset, int64_t now);
  FlightLog(const FlightLog&) = delete;
  FlightLog& operator=(const FlightLog&) = delete;

  // Null once it has gone.
  const agents::TracedProcess* live() const {
    return recording_ ? &recording_->process() : nullptr;
  }
  int64_t attached() const { return attached_; }
  const agents::ProcessIdentity& identity() const {
    return recording_ ? live()->identity() : identity_;
  }
  const model::Process& process() const { return trace_.processes().front(); }
  const FlightHistory& history() const { return history_; }
  Vitals& vitals() { return vitals_; }
  const Vitals& vitals() const { return vitals_; }

  // Call after each drain. It brings the history and the vitals up to date once a second.
  void Advance(int64_t now);
  void CatchUp(int64_t now);
  void RecordNextSteps(uint64_t steps);
  bool IsRecordingNextSteps() const { return is_following_up_; }
  // Asks for the kernels that a hung one holds back. False if it records none.
  bool AskForHungWork();
  // Call after each drain. The one after the agent's answer has them.
  bool HasHungWork();

  // Call after its last drain.
  void Detach(int64_t now);
  // Whether all is known of how it ended.
  bool PollExit() {
    return is_exit_known_ = is_exit_known_ || exit_watch_->Poll(trace_.EditProcess(0));
  }
  void SetExit(const v1::ProcessExit& exit);

 private:
  void TakeBlocks(int64_t now);
  void PaceDetail(int64_t now);

  const runtime::FlightSettings& settings_;
  int64_t epoch_offset_;
  int64_t attached_;
  agents::ProcessIdentity identity_;
  std::shared_ptr<probes::ExitWatch> exit_watch_;
  bool is_exit_known_ = false;
  FlightHistory history_;
  Vitals vitals_;
  model::TraceBuilder trace_;
  std::optional<agents::Recording> recording_;
  agents::DetailWindow* detail_ = nullptr;  // the recording's, if the process has an agent
  int64_t advanced_ = 0;
  bool awaits_hung_work_ = false;

  DetailPacer pacer_;
  bool has_detail_request_ = false;
  bool is_following_up_ = false;
};

// What the flight recorder keeps on in every process.
inline abi::Window FlightWindow(const runtime::FlightSettings& settings) {
  return {.capture = abi::kFlightWindow,
          .sources = settings.is_on ? settings.sources : kSourceSpans | kSourceSamples};
}

}  // namespace tracerd::flight
