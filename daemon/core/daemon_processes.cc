// The daemon's answers to the calls that look at processes, and at the daemon itself.
#include <algorithm>

#include "base/host_name.h"
#include "daemon/capture/ownership.h"
#include "daemon/capture/selector.h"
#include "daemon/core/daemon.h"
#include "trace/model/source_names.h"

namespace tracerd::core {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kLongestWatchPeriodUs = 3'600'000'000;

v1::Process Describe(const agents::ProcessIdentity& identity) {
  const model::Process& who = identity.description;
  v1::Process out;
  out.set_pid(static_cast<int32_t>(who.pid));
  out.set_parent_pid(static_cast<int32_t>(who.parent_pid));
  out.set_uid(identity.uid);
  out.set_host(HostName());
  out.set_pod(who.pod);
  if (!identity.cgroups.empty()) out.set_cgroup(identity.cgroups.front());
  out.set_command(who.command);
  out.set_job(who.job);
  if (who.rank) out.set_rank(*who.rank);
  if (who.world_size) out.set_world_size(*who.world_size);
  out.set_worker(who.worker);
  return out;
}

v1::Process Describe(agents::TracedProcess& process) {
  v1::Process out = Describe(process.identity());
  out.set_steps(process.steps());
  process.step_meter().Observe(out.steps(), agents::StepMeter::Clock::now());
  if (const auto seconds = process.step_meter().StepSeconds()) out.set_step_us(*seconds * 1e6);
  out.set_step_rule(std::string(kStepRuleNames[static_cast<size_t>(process.step_rule())]));
  for (const agents::Recording* recording : process.recordings()) {
    if (!recording->capture_id().empty()) out.add_capture_ids(recording->capture_id());
  }
  return out;
}

}  // namespace

v1::ListProcessesResponse Daemon::ListProcesses(const v1::Selector& selector) {
  agents_.CatchUp();
  v1::ListProcessesResponse response;
  for (agents::TracedProcess* process : agents_.processes()) {
    if (capture::Matches(selector, 0, process->identity()))
      *response.add_processes() = Describe(*process);
  }
  for (const agents::Refusal* refusal : agents_.refusals().OfRunningProcesses()) {
    if (!capture::Matches(selector, 0, refusal->identity)) continue;
    v1::RefusedProcess& refused = *response.add_refused();
    *refused.mutable_process() = Describe(refusal->identity);
    refused.set_reason(refusal->reason);
  }
  return response;
}

absl::Status Daemon::BlameRefusalOr(const v1::Selector& selector, absl::Status otherwise) const {
  for (const agents::Refusal* refusal : agents_.refusals().OfRunningProcesses()) {
    // Not NOT_FOUND, which a client of many hosts takes to mean that the job is elsewhere.
    if (capture::Matches(selector, 0, refusal->identity))
      return absl::FailedPreconditionError(refusal->Warning());
  }
  return otherwise;
}

absl::StatusOr<v1::Activity> Daemon::GetActivity(const v1::WatchActivityRequest& request) {
  if (request.period_us() > kLongestWatchPeriodUs)
    return absl::InvalidArgumentError("the period may be an hour at most.");
  agents_.CatchUp();
  v1::Activity activity;
  for (agents::TracedProcess* process : agents_.processes()) {
    if (!capture::Matches(request.selector(), 0, process->identity())) continue;
    process->Drain(clock_);
    v1::ProcessActivity& out = *activity.add_processes();
    *out.mutable_process() = Describe(*process);
    flight_.Describe(*process, (request.period_us() * 1us + 3s) / 1ns, out);
  }
  TickSoon();
  return activity;
}

absl::StatusOr<Daemon::StackTargets> Daemon::FindStackTargets(const v1::Selector& selector) {
  agents_.CatchUp();
  StackTargets targets;
  for (agents::TracedProcess* process : agents_.processes()) {
    if (capture::Matches(selector, 0, process->identity()))
      targets.emplace_back(Describe(*process), process->sample_target());
  }
  if (targets.empty())
    return BlameRefusalOr(selector, capture::ExplainNoMatch(selector, agents_.processes()));
  return targets;
}

v1::GetStatusResponse Daemon::GetStatus(const runtime::Caller& caller) {
  agents_.CatchUp();
  v1::GetStatusResponse response;
  response.set_version(TRACERD_VERSION);
  v1::AgentProtocol& protocol = *response.add_agent_protocols();
  protocol.set_major_version(abi::kAbiVersion.major);
  protocol.set_minor_version(abi::kAbiVersion.minor);
  response.set_pid(getpid());
  response.set_host(HostName());
  response.set_caller(ToValidUtf8(caller.name));
  response.set_is_operator(caller.is_operator());
  response.set_uptime_us((capture::Capture::Clock::now() - started_) / 1us);
  response.set_state_dir(ToValidUtf8(store_.directory().string()));
  response.set_processes(
      std::ranges::count_if(agents_.processes(), [&](const agents::TracedProcess* process) {
        return caller.MaySee(process->identity().uid);
      }));
  for (const auto& [id, capture] : store_.captures()) {
    if (!caller.MaySee(capture::OwnerOf(capture))) continue;
    response.set_stored_captures(response.stored_captures() + 1);
    response.set_stored_bytes(response.stored_bytes() + capture.bytes());
  }
  response.set_has_flight_recorder(settings_.flight.is_on);
  if (settings_.flight.is_on)
    response.set_flight_run_variable(abi::FormatRun(flight::FlightWindow(settings_.flight)));
  response.set_free_bytes(FreeBytes(store_.directory()));
  for (const Active& active : active_) {
    if (caller.MaySee(active.capture->owner()))
      *response.add_running() = active.capture->Describe();
  }
  return response;
}

runtime::Readings Daemon::TakeReadings() {
  const v1::GetStatusResponse status = GetStatus({});
  runtime::Readings readings{totals_,
                             agents_.refused_attempts(),
                             status.processes(),
                             active_.size(),
                             status.stored_captures(),
                             status.stored_bytes(),
                             status.free_bytes(),
                             {}};
  const auto now = agents::StepMeter::Clock::now();
  for (agents::TracedProcess* process : agents_.processes()) {
    const uint64_t steps = process->steps();
    if (steps == 0) continue;
    agents::StepMeter& meter = process->step_meter();
    meter.Observe(steps, now);
    const model::Process& who = process->description();
    runtime::JobReading& job = readings.jobs[{
        process->identity().uid, who.job.empty() ? "pid " + std::to_string(who.pid) : who.job}];
    job.steps = job.processes++ == 0 ? steps : std::min(job.steps, steps);
    job.step_seconds = std::max(job.step_seconds, meter.StepSeconds().value_or(0));
    job.seconds_since_step = std::max(job.seconds_since_step, meter.SecondsSinceStep(now));
  }
  return readings;
}

}  // namespace tracerd::core
