// One process's part in one capture: what its agent writes, and what the probes read of it.
#pragma once

#include <functional>
#include <optional>

#include "daemon/agents/agent_recording.h"
#include "daemon/agents/traced_process.h"

namespace tracerd::agents {

class Recording {
 public:
  // Adds itself to `process`, and `process` to `trace`. Both must outlive it. If there is an
  // `on_sampling`, it takes the stacks in the trace's place.
  Recording(TracedProcess& process, const abi::Window& window, model::TraceBuilder& trace,
            const decode::HostClock& clock, int64_t epoch_offset, uint32_t sample_rate_hz,
            std::function<void(const probes::Sampling&)> on_sampling = nullptr);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  TracedProcess& process() const { return process_; }
  const std::string& capture_id() const { return request_.trace.info().id; }
  uint32_t index_in_trace() const { return request_.process; }
  const abi::Window& window() const { return window_; }
  // Null if the process has no agent.
  AgentRecording* agent_part() { return agent_part_ ? &*agent_part_ : nullptr; }
  bool has_opened() const { return request_.window.start != model::kMaxTime; }
  bool has_closed() const { return request_.window.end != model::kMaxTime; }
  // Since it joined, by a rule that this capture counts.
  bool HasStepped() const { return agent_part_ && agent_part_->HasStepped(); }
  bool IsWaitingToOpen() const { return agent_part_ && agent_part_->IsWaitingToOpen(); }

  void OpenNow();
  void Close();
  void CopyIdentity();

  // In each drain: before the probes are polled, and after.
  void FollowAgent();
  void EndCoverageIfClosed();

  void Flush();
  // After the last drain.
  void Finish();

 private:
  const model::Process& recorded() const { return request_.trace.processes()[request_.process]; }
  model::Process& EditRecorded() { return request_.trace.EditProcess(request_.process); }
  int64_t Now() const;
  void FlushProbesAndNotes();

  TracedProcess& process_;
  abi::Window window_;
  probes::Request request_;
  std::optional<AgentRecording> agent_part_;
};

}  // namespace tracerd::agents
