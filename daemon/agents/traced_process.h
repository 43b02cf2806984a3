// One process: who it is, its probes, its agent if it has one, and the recordings of it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "daemon/agents/agent_connection.h"
#include "daemon/agents/process_identity.h"
#include "daemon/agents/step_meter.h"
#include "probes/exit_watch.h"
#include "probes/probe_set.h"

namespace tracerd::agents {

class Recording;

struct Place {
  int32_t rank;
  std::optional<int32_t> world_size;

  bool operator==(const Place&) const = default;
};

// What a process has said of itself since its hello.
struct Announcement {
  std::optional<Place> place;
  abi::WorkerKind worker = abi::WorkerKind::kNone;

  bool operator==(const Announcement&) const = default;
};

class TracedProcess final : public probes::Subject {
 public:
  // One whose agent has said hello. `memory` is its /proc/self/mem, if it sent that.
  TracedProcess(UniqueFd socket, const ucred& peer, const abi::Hello& hello, MappedRegion region,
                UniqueFd memory);
  // One without an agent, which only probes record. See Identify and probes::OpenSampleTarget.
  TracedProcess(ProcessIdentity identity, probes::SampleTarget target,
                abi::WorkerKind worker = abi::WorkerKind::kNone);

  const ProcessIdentity& identity() const { return identity_; }
  const model::Process& description() const { return identity_.description; }
  bool DescendsFrom(int64_t pid) const { return identity_.DescendsFrom(pid); }
  // Null if it has none.
  AgentConnection* agent() { return agent_.get(); }
  probes::ProbeSet& probe_set() { return probes_; }

  uint64_t steps() const { return agent_ ? agent_->steps() : 0; }
  StepRule step_rule() const { return agent_ ? agent_->step_rule() : StepRule::kNone; }
  StepMeter& step_meter() { return step_meter_; }
  const StepMeter& step_meter() const { return step_meter_; }
  const std::shared_ptr<probes::ExitWatch>& exit_watch() const { return exit_watch_; }
  bool HasExited() const override { return exit_watch_->HasExited(); }
  // Once it has gone: adds what it said of its own exit.
  void DescribeExit(model::Process& process) const;
  probes::SampleTarget sample_target() const override;

  std::optional<Place> place() const;
  const Announcement& announced() const { return announced_; }
  // Returns whether it differs from the last one.
  bool ReadAnnouncement();
  // Gives it, and its part of each trace, this place and the label that it announced. Returns
  // whether that changed anything.
  bool Relabel(std::optional<Place> place);

  const std::vector<Recording*>& recordings() const { return recordings_; }
  void AddRecording(Recording* recording) { recordings_.push_back(recording); }
  void RemoveRecording(Recording* recording) { std::erase(recordings_, recording); }

  // Passes all that the rings and the probes hold to the recordings. Returns the rings' words.
  uint64_t Drain(decode::HostClock& clock);
  // The same for each of them, on several cores if several have much to read.
  static uint64_t DrainAll(std::span<TracedProcess* const> processes, decode::HostClock& clock);

  void SendScheduleIfStale() {
    if (agent_) agent_->SendScheduleIfStale();
  }
  bool HasAppliedSchedule() const { return !agent_ || agent_->HasAppliedSchedule(); }

 private:
  ProcessIdentity identity_;
  Announcement announced_;
  probes::SampleTarget target_;  // its pid is 0 if it is outside our pid namespace
  std::shared_ptr<probes::ExitWatch> exit_watch_;
  std::unique_ptr<AgentConnection> agent_;
  probes::ProbeSet probes_;
  StepMeter step_meter_;
  std::vector<Recording*> recordings_;
};

}  // namespace tracerd::agents
