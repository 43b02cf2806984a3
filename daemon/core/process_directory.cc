#include "daemon/core/process_directory.h"

#include <algorithm>

#include "base/host_name.h"
#include "base/text.h"
#include "daemon/capture/selector.h"

namespace tracerd::core {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kLongestWatchPeriodUs = 3'600'000'000;
// A job that is back within this time goes on with its count of steps.
constexpr auto kLongestRestart = 1h;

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
  out.set_lacks_agent(process.agent() == nullptr);
  process.step_meter().Observe(out.steps(), agents::StepMeter::Clock::now());
  if (const auto seconds = process.step_meter().StepSeconds()) out.set_step_us(*seconds * 1e6);
  out.set_step_rule(std::string(kStepRuleNames[static_cast<size_t>(process.step_rule())]));
  for (const agents::Recording* recording : process.recordings()) {
    if (!recording->capture_id().empty()) out.add_capture_ids(recording->capture_id());
  }
  return out;
}

v1::ProcessStacks DescribeTasks(const decode::DictionaryCopy& dictionary, uint32_t list) {
  constexpr size_t kMaxBytes = size_t{1} << 20;
  constexpr int kMaxFrames = 256;
  v1::ProcessStacks stacks;
  size_t bytes = 0;
  for (std::string_view rest = dictionary.Find(list, abi::EntryKind::kTasks).value_or("");
       const auto entry = store::trd::FromBytes<abi::TasksEntry>(rest);
       rest.remove_prefix(sizeof(abi::TasksEntry))) {
    v1::TaskStack& task = *stacks.add_tasks();
    task.set_count(entry->count);
    for (uint32_t id = entry->stack; task.frames_size() < kMaxFrames && bytes < kMaxBytes;) {
      const auto frame = dictionary.FindAs<abi::FrameEntry>(id, abi::EntryKind::kFrame);
      if (!frame) break;
      v1::StackFrame& copy = *task.add_frames();
      copy.set_function(ToValidUtf8(dictionary.Name(frame->function)));
      copy.set_file(ToValidUtf8(dictionary.Name(frame->file)));
      copy.set_line(frame->line);
      bytes += copy.ByteSizeLong() + 1;
      id = frame->caller;
    }
  }
  return stacks;
}

}  // namespace

absl::Status BlameRefusalOr(const agents::AgentServer& agents, const v1::Selector& selector,
                            absl::Status otherwise) {
  for (const agents::Refusal* refusal : agents.refusals().OfRunningProcesses()) {
    // Not NOT_FOUND, which a client of many hosts takes to mean that the job is elsewhere.
    if (capture::Matches(selector, 0, refusal->identity))
      return absl::FailedPreconditionError(refusal->Warning());
  }
  return otherwise;
}

v1::ListProcessesResponse ProcessDirectory::ListProcesses(const v1::Selector& selector) {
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

absl::StatusOr<v1::Activity> ProcessDirectory::GetActivity(
    const v1::WatchActivityRequest& request) {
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
  return activity;
}

absl::StatusOr<StackTargets> ProcessDirectory::FindStackTargets(const v1::Selector& selector) {
  agents_.CatchUp();
  StackTargets targets;
  for (agents::TracedProcess* process : agents_.processes()) {
    if (capture::Matches(selector, 0, process->identity()))
      targets.emplace_back(Describe(*process), process->sample_target());
  }
  if (targets.empty())
    return BlameRefusalOr(agents_, selector,
                          capture::ExplainNoMatch(selector, agents_.processes()));
  return targets;
}

std::optional<v1::ProcessStacks> ProcessDirectory::PollTasks(int32_t pid, bool is_first_call) {
  for (agents::TracedProcess* process : agents_.processes()) {
    agents::AgentConnection* agent = process->agent();
    if (process->sample_target().pid != pid || agent == nullptr) continue;
    if (is_first_call) agent->AskForTasks();
    agent->SendScheduleIfStale();
    if (!agent->HasAppliedSchedule()) return std::nullopt;
    const uint32_t list = agent->untrusted_header().tasks.load();
    process->Drain(clock_);
    return DescribeTasks(agent->dictionary(), list);
  }
  return v1::ProcessStacks();
}

void ProcessDirectory::ReadJobs(runtime::Readings& readings) {
  flight_.ReadJobs(readings);
  const auto now = agents::StepMeter::Clock::now();
  std::map<JobKey, std::map<int64_t, uint64_t>> all_steps;
  for (agents::TracedProcess* process : agents_.processes()) {
    const uint64_t steps = process->steps();
    if (steps == 0) continue;
    agents::StepMeter& meter = process->step_meter();
    meter.Observe(steps, now);
    const model::Process& who = process->description();
    const JobKey key{process->identity().uid,
                     who.job.empty() ? "pid " + std::to_string(who.pid) : who.job};
    all_steps[key][who.pid] = steps;
    runtime::JobReading& job = readings.jobs[key];
    ++job.processes;
    job.step_seconds = std::max(job.step_seconds, meter.StepSeconds().value_or(0));
    job.seconds_since_step = std::max(job.seconds_since_step, meter.SecondsSinceStep(now));
  }
  for (const auto& [key, steps] : all_steps) {
    counted_[key].last_seen = now;
    readings.jobs[key].steps = counted_[key].steps.Update(steps);
  }
  std::erase_if(counted_,
                [&](const auto& job) { return now - job.second.last_seen > kLongestRestart; });
}

}  // namespace tracerd::core
