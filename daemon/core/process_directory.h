// Answers the calls that look at processes. Each selector is narrowed to what its caller may see.
#pragma once

#include <utility>
#include <vector>

#include "daemon/agents/agent_server.h"
#include "daemon/core/step_total.h"
#include "daemon/flight/flight_recorder.h"
#include "daemon/runtime/readings.h"
#include "proto/tracerd.pb.h"

namespace tracerd::core {

using StackTargets = std::vector<std::pair<v1::Process, probes::SampleTarget>>;

// For a selector that matches no attached process: a refusal, if one is the cause.
absl::Status BlameRefusalOr(const agents::AgentServer& agents, const v1::Selector& selector,
                            absl::Status otherwise);

class ProcessDirectory {
 public:
  // All must outlive it.
  ProcessDirectory(agents::AgentServer& agents, decode::HostClock& clock,
                   flight::FlightRecorder& flight)
      : agents_(agents), clock_(clock), flight_(flight) {}

  v1::ListProcessesResponse ListProcesses(const v1::Selector& selector);
  absl::StatusOr<v1::Activity> GetActivity(const v1::WatchActivityRequest& request);
  absl::StatusOr<StackTargets> FindStackTargets(const v1::Selector& selector);
  // Gives the process's asyncio tasks once its agent has listed them, and until then nothing. The
  // first call asks it to.
  std::optional<v1::ProcessStacks> PollTasks(int32_t pid, bool is_first_call);
  // Adds each job that has taken a step or served a request.
  void ReadJobs(runtime::Readings& readings);

 private:
  using JobKey = std::pair<uint32_t, std::string>;
  struct CountedJob {
    StepTotal steps;
    agents::StepMeter::Clock::time_point last_seen;
  };

  agents::AgentServer& agents_;
  decode::HostClock& clock_;
  flight::FlightRecorder& flight_;
  std::map<JobKey, CountedJob> counted_;
};

}  // namespace tracerd::core
