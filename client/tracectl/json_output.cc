#include "client/tracectl/json_output.h"

#include <cstdio>
#include <nlohmann/json.hpp>

#include "client/tracectl/text_output.h"

namespace tracerd {
namespace {

using Json = nlohmann::ordered_json;

void Print(const Json& json) {
  const std::string text = json.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
  std::fwrite(text.data(), 1, text.size(), stdout);
}

double Microseconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1000; }

Json OrNull(const std::optional<int32_t>& value) { return value ? Json(*value) : Json(); }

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
          {"warnings", ArrayOf(capture.warnings())},
          {"notes", std::map<std::string, std::string>(capture.source_notes().begin(),
                                                       capture.source_notes().end())}};
}

Json ProcessJson(const Process& process) {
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
          {"clock", process.clock},
          {"step_rule", process.step_rule},
          {"losses", ArrayOf(process.losses, loss_json)},
          {"notes", process.notes}};
}

}  // namespace

void PrintJson(const v1::ListProcessesResponse& response) {
  Print({{"processes", ArrayOf(response.processes(), [](const v1::Process& process) {
            return Json{
                {"pid", process.pid()},
                {"parent_pid", process.parent_pid()},
                {"rank", process.has_rank() ? Json(process.rank()) : Json()},
                {"world_size", process.has_world_size() ? Json(process.world_size()) : Json()},
                {"job", process.job()},
                {"command", process.command()},
                {"steps", process.steps()},
                {"step_rule", process.step_rule()},
                {"captures", ArrayOf(process.capture_ids())}};
          })}});
}

void PrintJson(const v1::Capture& capture) { Print(CaptureJson(capture)); }

void PrintJson(const std::vector<v1::Capture>& captures) {
  Print({{"captures", ArrayOf(captures, CaptureJson)}});
}

void PrintJson(const v1::GetStatusResponse& status, const std::string& runtime_dir) {
  Print({{"version", status.version()},
         {"pid", status.pid()},
         {"uptime_us", status.uptime_us()},
         {"runtime_dir", runtime_dir},
         {"state_dir", status.state_dir()},
         {"processes", status.processes()},
         {"stored_captures", status.stored_captures()},
         {"stored_bytes", status.stored_bytes()},
         {"free_bytes", status.free_bytes()},
         {"running", ArrayOf(status.running(), CaptureJson)}});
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
  const auto row_json = [](const SummaryRow& row) {
    return Json{{"name", row.name},
                {"kind", row.kind},
                {"count", row.totals.count},
                {"total_us", Microseconds(row.totals.total)},
                {"self_us", Microseconds(row.totals.self)},
                {"device_us", Microseconds(row.totals.device)}};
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
         {"kernel_us", Microseconds(device.kernel_time)}}},
       {"unattributed",
        {{"self_us", Microseconds(summary.unattributed.self)},
         {"device_us", Microseconds(summary.unattributed.device)}}},
       {"rows", ArrayOf(summary.rows, row_json)}});
}

void PrintJson(const std::vector<Check>& checks) {
  Print({{"checks", ArrayOf(checks, [](const Check& check) {
            return Json{{"name", check.name}, {"result", check.result}, {"text", check.text}};
          })}});
}

}  // namespace tracerd
