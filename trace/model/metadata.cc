#include "trace/model/metadata.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "trace/model/event.h"

template <typename T>
struct nlohmann::adl_serializer<std::optional<T>> {
  // NOLINTBEGIN(readability-identifier-naming): nlohmann's names
  static void to_json(json& out, const std::optional<T>& value) {
    out = value ? json(*value) : json();
  }
  static void from_json(const json& in, std::optional<T>& value) {
    value = in.is_null() ? std::nullopt : std::optional(in.get<T>());
  }
  // NOLINTEND(readability-identifier-naming)
};

namespace tracerd::model {

// The member names are the keys in files. Keys that are missing or unknown are allowed.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Track, process, kind, pid, tid, name, category,
                                                owner)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Interval, start, end)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Declaration, role, unit)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Loss, cause, tid, events)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(OriginText, module, stack_trace)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(DebugInfo::Node, module, stack_trace, name)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(DebugInfo, handles, nodes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ClockFit, method, shift, error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ProcessGroup, description, ranks, completed,
                                                open_transfers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Process, pid, parent_pid, rank, world_size, job,
                                                command, clock, step_rule, end, exit_code,
                                                exit_signal, losses, notes, debug_handles,
                                                thread_names, is_gone, called_exit, samples,
                                                torn_samples, overwritten, host, pod, clock_fit,
                                                steps_from, first_step, step_on, declared, coverage,
                                                worker, gpu_model, groups, is_server, open_requests)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(TraceInfo, id, host, sources, start, end,
                                                end_reason, warnings, imported, imported_keys,
                                                trigger, is_dump)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(MetadataUpdate, info, processes, tracks)

std::string ToJson(const MetadataUpdate& update) {
  return nlohmann::json(update).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

template <typename Value>
static std::optional<Value> FromJson(const std::string& json) {
  // nlohmann copies recursively, so deep nesting would overflow the stack. And it casts a float to
  // an integer whether or not it fits, which is undefined.
  const auto is_shallow = [](int depth, auto /*event*/, nlohmann::json& value) {
    if (value.is_number_float())
      value = static_cast<int64_t>(std::clamp(value.get<double>(), -9e18, 9e18));
    return depth < 16;
  };
  try {
    return nlohmann::json::parse(json, is_shallow).template get<Value>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

std::optional<MetadataUpdate> MetadataUpdateFromJson(const std::string& json) {
  return FromJson<MetadataUpdate>(json);
}

std::optional<DebugInfo> DebugInfoFromJson(const std::string& json) {
  return FromJson<DebugInfo>(json);
}

bool Apply(MetadataUpdate update, Metadata& metadata) {
  const auto is_time = [](int64_t time) { return time > -kMaxTime && time < kMaxTime; };
  if (update.info) {
    if (!is_time(update.info->start) || !is_time(update.info->end)) return false;
    metadata.info = std::move(*update.info);
  }
  for (auto& [index, process] : update.processes) {
    if (index > metadata.processes.size() || !is_time(process.end)) return false;
    if (!is_time(process.clock_fit.shift) || !is_time(process.steps_from.value_or(0))) return false;
    if (!is_time(process.first_step)) return false;
    for (const auto& [source, intervals] : process.coverage) {
      int64_t reached = -kMaxTime + 1;
      for (const Interval& each : intervals) {
        if (each.start < reached || each.end < each.start || !is_time(each.end)) return false;
        reached = each.end;
      }
    }
    if (index == metadata.processes.size()) metadata.processes.emplace_back();
    metadata.processes[index] = std::move(process);
  }
  for (Track& track : update.tracks) {
    if (track.process >= metadata.processes.size()) return false;
    metadata.tracks.push_back(std::move(track));
  }
  return true;
}

}  // namespace tracerd::model
