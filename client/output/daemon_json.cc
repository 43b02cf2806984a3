#include "client/output/daemon_json.h"

#include <map>

#include "client/output/daemon_text.h"
#include "client/output/json.h"

namespace tracerd::output {
namespace {

Json CaptureJson(const v1::Capture& capture) {
  return {{"id", capture.id()},
          {"state", StateName(capture)},
          {"sources", ArrayOf(capture.sources())},
          {"start_us", capture.start_us()},
          {"duration_us", capture.duration_us()},
          {"processes", capture.processes()},
          {"events", capture.events()},
          {"lost", capture.lost()},
          {"bytes", capture.bytes()},
          {"end_reason", capture.end_reason()},
          {"job", capture.job()},
          {"key", capture.key()},
          {"host", capture.host()},
          {"owner_uid", capture.has_owner_uid() ? Json(capture.owner_uid()) : Json()},
          {"trigger", capture.trigger()},
          {"copy_path", capture.copy_path()},
          {"warnings", ArrayOf(capture.warnings())},
          {"notes", std::map<std::string, std::string>(capture.source_notes().begin(),
                                                       capture.source_notes().end())}};
}

Json StatusJson(const DaemonStatus& daemon) {
  const v1::GetStatusResponse& status = daemon.status;
  return {{"version", status.version()},
          {"host", status.host()},
          {"pid", status.pid()},
          {"uptime_us", status.uptime_us()},
          {"runtime_dir", daemon.runtime_dir},
          {"state_dir", status.state_dir()},
          {"caller", status.caller()},
          {"operator", status.is_operator()},
          {"flight_recorder", status.has_flight_recorder()},
          {"processes", status.processes()},
          {"stored_captures", status.stored_captures()},
          {"stored_bytes", status.stored_bytes()},
          {"free_bytes", status.free_bytes()},
          {"warnings", ArrayOf(status.warnings())},
          {"running", ArrayOf(status.running(), CaptureJson)}};
}

Json AttachedJson(const v1::Process& process) {
  return {{"pid", process.pid()},
          {"parent_pid", process.parent_pid()},
          {"rank", process.has_rank() ? Json(process.rank()) : Json()},
          {"world_size", process.has_world_size() ? Json(process.world_size()) : Json()},
          {"worker", process.worker()},
          {"job", process.job()},
          {"command", process.command()},
          {"host", process.host()},
          {"uid", process.uid()},
          {"pod", process.pod()},
          {"cgroup", process.cgroup()},
          {"steps", process.steps()},
          {"step_rule", process.step_rule()},
          {"captures", ArrayOf(process.capture_ids())}};
}

Json FrameJson(const v1::StackFrame& frame) {
  return {{"function", frame.function()},
          {"file", frame.file()},
          {"line", frame.line() != 0 ? Json(frame.line()) : Json()}};
}

Json ActivityJson(const v1::ProcessActivity& activity) {
  const auto when = [](bool is_known, double value) { return is_known ? Json(value) : Json(); };
  Json json = AttachedJson(activity.process());
  json.update(
      {{"steps_per_second", when(activity.has_steps_per_second(), activity.steps_per_second())},
       {"step_us", when(activity.has_step_us(), activity.step_us())},
       {"data_wait_share", when(activity.has_data_wait_share(), activity.data_wait_share())},
       {"gpu_percent", when(activity.has_gpu_percent(), activity.gpu_percent())},
       {"cpu_percent", when(activity.has_cpu_percent(), activity.cpu_percent())},
       {"resident_bytes", activity.resident_bytes()},
       {"open_spans", ArrayOf(activity.open_spans())},
       {"frame", activity.has_frame() ? FrameJson(activity.frame()) : Json()},
       {"stalled_us", activity.stalled_us()}});
  return json;
}

}  // namespace

void PrintJson(const v1::ListProcessesResponse& response, const MissingHosts& missing) {
  const auto refused_json = [](const v1::RefusedProcess& refused) {
    Json json = AttachedJson(refused.process());
    for (const char* unknown : {"steps", "step_rule", "captures"}) json.erase(unknown);
    json["reason"] = refused.reason();
    return json;
  };
  PrintFromHosts({{"processes", ArrayOf(response.processes(), AttachedJson)},
                  {"refused", ArrayOf(response.refused(), refused_json)}},
                 missing);
}

void PrintJson(const v1::Activity& activity, const MissingHosts& missing) {
  PrintFromHosts({{"processes", ArrayOf(activity.processes(), ActivityJson)}}, missing, -1);
}

void PrintJson(const std::vector<v1::ProcessStacks>& processes,
               const std::vector<StackGroup>& groups, const MissingHosts& missing) {
  const auto process_json = [](const v1::ProcessStacks& stacks) {
    Json json = AttachedJson(stacks.process());
    json["trouble"] = stacks.trouble();
    json["tasks"] = ArrayOf(stacks.tasks(), [](const v1::TaskStack& task) {
      return Json{{"count", task.count()}, {"frames", ArrayOf(task.frames(), FrameJson)}};
    });
    return json;
  };
  const auto thread_json = [](const ThreadOfProcess& each) {
    return Json{{"host", each.process->host()},
                {"pid", each.process->pid()},
                {"rank", each.process->has_rank() ? Json(each.process->rank()) : Json()},
                {"tid", each.thread->tid()},
                {"name", each.thread->name()},
                {"running", each.thread->is_running()},
                {"gil", each.thread->holds_gil()}};
  };
  const auto group_json = [&](const StackGroup& group) {
    return Json{{"threads", ArrayOf(group, thread_json)},
                {"frames", ArrayOf(group.front().thread->frames(), FrameJson)}};
  };
  PrintFromHosts(
      {{"processes", ArrayOf(processes, process_json)}, {"stacks", ArrayOf(groups, group_json)}},
      missing);
}

void PrintJson(const v1::Capture& capture, const MissingHosts& missing) {
  PrintFromHosts(CaptureJson(capture), missing);
}

void PrintJson(const std::vector<v1::Capture>& captures, const MissingHosts& missing) {
  PrintFromHosts({{"captures", ArrayOf(captures, CaptureJson)}}, missing);
}

void PrintJson(const std::vector<DaemonStatus>& daemons, const MissingHosts& missing) {
  Json json = StatusJson(daemons.front());
  json["hosts"] = ArrayOf(daemons, StatusJson);
  PrintFromHosts(json, missing);
}

void PrintJson(const std::vector<Check>& checks) {
  Print({{"checks", ArrayOf(checks, [](const Check& check) {
            return Json{{"name", check.name}, {"result", check.result}, {"text", check.text}};
          })}});
}

}  // namespace tracerd::output
