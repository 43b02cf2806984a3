#include "client/output/trace_json.h"

#include "client/output/json.h"

namespace tracerd::output {
namespace {

double Microseconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1000; }

Json OrNull(const std::optional<int64_t>& value) { return value ? Json(*value) : Json(); }

Json ProcessJson(const model::Process& process) {
  const model::ClockFit& fit = process.clock_fit;
  const auto loss_json = [](const model::Loss& loss) {
    return Json{{"cause", loss.cause}, {"tid", loss.tid}, {"events", loss.events}};
  };
  return {{"pid", process.pid},
          {"rank", OrNull(process.rank)},
          {"exit", {{"code", OrNull(process.exit_code)}, {"signal", OrNull(process.exit_signal)}}},
          {"parent_pid", process.parent_pid},
          {"world_size", OrNull(process.world_size)},
          {"worker", process.worker},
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

Json InfoProcessJson(const model::Process& process) {
  const auto interval_json = [](const model::Interval& each) {
    return Json{{"start_us", each.start / 1000}, {"duration_us", Microseconds(each.length())}};
  };
  Json json = ProcessJson(process);
  json["coverage"] = ArrayOf(process.coverage, [&](const auto& source) {
    return Json{{"source", source.first}, {"intervals", ArrayOf(source.second, interval_json)}};
  });
  json["declared"] = ArrayOf(process.declared, [](const auto& each) {
    return Json{{"name", each.first}, {"role", each.second.role}, {"unit", each.second.unit}};
  });
  return json;
}

Json TotalsJson(const analysis::Totals& totals) {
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

Json GroupJson(const analysis::GroupProgress& group) {
  return {{"pid", group.pid},
          {"group", group.group},
          {"enqueued", group.enqueued},
          {"completed", group.completed},
          {"last_enqueued", OrNull(group.last_enqueued)},
          {"last_completed", OrNull(group.last_completed)}};
}

Json RowJson(const analysis::SummaryRow& row) {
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

}  // namespace

void PrintJson(const std::vector<store::Trace>& traces) {
  Print({{"traces", ArrayOf(traces, [](const store::Trace& trace) {
            const model::TraceInfo& info = trace.info();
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
                        {"processes", ArrayOf(trace.processes(), InfoProcessJson)}};
          })}});
}

void PrintJson(const analysis::Summary& summary) {
  const auto process_json = [](const analysis::ProcessSummary& each) {
    Json json = ProcessJson(each.process);
    json["events"] = each.events;
    json["steps"] = each.steps;
    json["partial_steps"] = each.partial_steps;
    json["step_rule"] = each.step_rule;
    json["median_step_us"] = each.median_step != 0 ? Json(Microseconds(each.median_step)) : Json();
    return json;
  };
  const auto memory_json = [](const analysis::MemoryUse& use) {
    const auto point_json = [](const analysis::MemoryUse::Point& point) {
      return Json{{"time_us", point.time / 1000}, {"bytes", point.bytes}};
    };
    return Json{{"pid", use.pid},
                {"device", use.device},
                {"peak_bytes", use.peak.bytes},
                {"peak_time_us", use.peak.time / 1000},
                {"end_bytes", use.end_bytes},
                {"older_freed_bytes", use.older_freed},
                {"timeline", ArrayOf(use.timeline, point_json)}};
  };
  const analysis::DeviceSummary& device = summary.device;
  Print({{"events", summary.events},
         {"lost", summary.lost},
         {"unfinished", summary.unfinished},
         {"counts",
          {{"ops", summary.Count(model::EventKind::kOp)},
           {"spans", summary.Count(model::EventKind::kSpan)},
           {"calls", summary.Count(model::EventKind::kRuntimeCall) +
                         summary.Count(model::EventKind::kDriverCall)},
           {"python", summary.Count(model::EventKind::kPython)},
           {"modules", summary.Count(model::EventKind::kModule)},
           {"memory", summary.Count(model::EventKind::kMemory)},
           {"kernels", summary.Count(model::EventKind::kKernel)},
           {"memcpys", summary.Count(model::EventKind::kMemcpy)},
           {"memsets", summary.Count(model::EventKind::kMemset)}}},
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

}  // namespace tracerd::output
