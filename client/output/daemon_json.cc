#include "client/tracectl/json_output.h"

#include <cstdio>
#include <nlohmann/json.hpp>

#include "client/tracectl/text_output.h"

namespace tracerd {
namespace {

using Json = nlohmann::ordered_json;

void Print(const Json& json, int indent = 2) {
  const std::string text = json.dump(indent, ' ', true, Json::error_handler_t::replace) + '\n';
  std::fwrite(text.data(), 1, text.size(), stdout);
}

double Microseconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1000; }

Json OrNull(const std::optional<int64_t>& value) { return value ? Json(*value) : Json(); }

template <typename Items, typename Convert>
Json ArrayOf(const Items& items, Convert convert) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

template <typename Strings>
Json ArrayOf(const Strings& strings) {
  return std::vector<std::string>(strings.begin(), strings.end());
}

void PrintFromHosts(Json json, const MissingHosts& missing, int indent = 2) {
  json["missing_hosts"] = ArrayOf(missing, [](const MissingHost& host) {
    return Json{{"host", host.name}, {"error", host.error}};
  });
  Print(json, indent);
}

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
          {"running", ArrayOf(status.running(), CaptureJson)}};
}

Json ProcessJson(const Process& process) {
  const ClockFit& fit = process.clock_fit;
  const auto loss_json = [](const Loss& loss) {
    return Json{{"cause", loss.cause}, {"tid", loss.tid}, {"events", loss.events}};
  };
  return {{"pid", process.pid},
          {"rank", OrNull(process.rank)},
          {"exit", {{"code", OrNull(process.exit_code)}, {"signal", OrNull(process.exit_signal)}}},
          {"parent_pid", process.parent_pid},
          {"world_size", OrNull(process.world_size)},
          {"job", process.job},
          {"command", process.command},
          {"host", process.host},
          {"pod", process.pod},
          {"clock", process.clock},
          {"clock_aligned_by", fit.method},
          {"clock_shift_us", Microseconds(fit.shift)},
          {"clock_error_us", fit.error ? Json(Microseconds(*fit.error)) : Json()},
          {"step_rule", process.step_rule},
          {"samples", process.samples},
          {"torn_samples", process.torn_samples},
          {"overwritten", process.overwritten},
          {"losses", ArrayOf(process.losses, loss_json)},
          {"notes", process.notes}};
}

Json TotalsJson(const Totals& totals) {
  return {{"count", totals.count},
          {"total_us", Microseconds(totals.total)},
          {"self_us", Microseconds(totals.self)},
          {"device_us", Microseconds(totals.device)},
          {"backward_us", Microseconds(totals.backward)},
          {"running_us", Microseconds(totals.running)},
          {"gil_us", Microseconds(totals.with_gil)},
          {"flops", totals.flops},
          {"allocated_bytes", totals.memory.allocated},
          {"peak_bytes", totals.memory.at_peak},
          {"end_bytes", totals.memory.at_end}};
}

Json GroupJson(const GroupProgress& group) {
  return {{"pid", group.pid},
          {"group", group.group},
          {"enqueued", group.enqueued},
          {"completed", group.completed},
          {"last_enqueued", OrNull(group.last_enqueued)},
          {"last_completed", OrNull(group.last_completed)}};
}

Json RowJson(const SummaryRow& row) {
  Json json = {{"name", row.name}, {"kind", row.kind}};
  json.update(TotalsJson(row.totals));
  if (row.kind == "module") {
    json.update({{"model", row.detail},
                 {"class", row.note},
                 {"total_device_us", Microseconds(row.totals.device_total)}});
  } else if (row.kind == "span") {
    json["direct_device_us"] = Microseconds(row.totals.device_total);
  } else if (row.kind == "sample") {
    json["function"] = row.note;
  } else if (row.kind == "node") {
    json.update({{"stack_trace", row.detail}, {"line", row.note}});
  }
  return json;
}

Json AttachedJson(const v1::Process& process) {
  return {{"pid", process.pid()},
          {"parent_pid", process.parent_pid()},
          {"rank", process.has_rank() ? Json(process.rank()) : Json()},
          {"world_size", process.has_world_size() ? Json(process.world_size()) : Json()},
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
  PrintFromHosts({{"processes", ArrayOf(response.processes(), AttachedJson)}}, missing);
}

void PrintJson(const v1::Activity& activity, const MissingHosts& missing) {
  PrintFromHosts({{"processes", ArrayOf(activity.processes(), ActivityJson)}}, missing, -1);
}

void PrintJson(const std::vector<v1::ProcessStacks>& processes,
               const std::vector<StackGroup>& groups, const MissingHosts& missing) {
  const auto process_json = [](const v1::ProcessStacks& stacks) {
    Json json = AttachedJson(stacks.process());
    json["trouble"] = stacks.trouble();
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

void PrintJson(const std::vector<Trace>& traces) {
  Print({{"traces", ArrayOf(traces, [](const Trace& trace) {
            const TraceInfo& info = trace.info();
            return Json{{"path", trace.name()},
                        {"id", info.id},
                        {"host", info.host},
                        {"imported", info.imported},
                        {"complete", trace.is_complete()},
                        {"sources", info.sources},
                        {"start_us", info.start / 1000},
                        {"duration_us", Microseconds(info.end - info.start)},
                        {"end_reason", info.end_reason},
                        {"trigger", info.trigger},
                        {"events", trace.CountEvents()},
                        {"lost", trace.CountLost()},
                        {"warnings", info.warnings},
                        {"processes", ArrayOf(trace.processes(), ProcessJson)}};
          })}});
}

void PrintJson(const Summary& summary) {
  const auto process_json = [](const ProcessSummary& each) {
    Json json = ProcessJson(each.process);
    json["events"] = each.events;
    json["steps"] = each.steps;
    json["median_step_us"] = each.steps > 1 ? Json(Microseconds(each.median_step)) : Json();
    return json;
  };
  const auto memory_json = [](const MemoryUse& use) {
    const auto point_json = [](const MemoryUse::Point& point) {
      return Json{{"time_us", point.time / 1000}, {"bytes", point.bytes}};
    };
    return Json{{"pid", use.pid},
                {"device", use.device},
                {"peak_bytes", use.peak.bytes},
                {"peak_time_us", use.peak.time / 1000},
                {"end_bytes", use.end_bytes},
                {"timeline", ArrayOf(use.timeline, point_json)}};
  };
  const DeviceSummary& device = summary.device;
  Print(
      {{"events", summary.events},
       {"lost", summary.lost},
       {"unfinished", summary.unfinished},
       {"counts",
        {{"ops", summary.Count(EventKind::kOp)},
         {"spans", summary.Count(EventKind::kSpan)},
         {"calls", summary.Count(EventKind::kRuntimeCall) + summary.Count(EventKind::kDriverCall)},
         {"python", summary.Count(EventKind::kPython)},
         {"modules", summary.Count(EventKind::kModule)},
         {"memory", summary.Count(EventKind::kMemory)},
         {"kernels", summary.Count(EventKind::kKernel)},
         {"memcpys", summary.Count(EventKind::kMemcpy)},
         {"memsets", summary.Count(EventKind::kMemset)}}},
       {"processes", ArrayOf(summary.processes, process_json)},
       {"device",
        {{"events", device.events},
         {"with_launch", device.with_launch},
         {"with_op", device.with_op},
         {"with_span", device.with_span},
         {"total_us", Microseconds(device.time)},
         {"kernel_us", Microseconds(device.kernel_time)},
         {"communication_us", Microseconds(device.communication_time)},
         {"before_launch", device.before_launch},
         {"worst_lead_us", Microseconds(device.worst_lead)}}},
       {"collectives", ArrayOf(summary.collectives, GroupJson)},
       {"unattributed", TotalsJson(summary.unattributed)},
       {"memory", ArrayOf(summary.memory, memory_json)},
       {"rows", ArrayOf(summary.rows, RowJson)}});
}

void PrintJson(const std::vector<Check>& checks) {
  Print({{"checks", ArrayOf(checks, [](const Check& check) {
            return Json{{"name", check.name}, {"result", check.result}, {"text", check.text}};
          })}});
}

}  // namespace tracerd
