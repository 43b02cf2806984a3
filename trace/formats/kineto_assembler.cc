#include "trace/formats/kineto_assembler.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "proto/shm_abi.h"
#include "trace/base/text.h"
#include "trace/formats/kineto_names.h"
#include "trace/model/block_builder.h"
#include "trace/model/origin_text.h"

namespace tracerd::kineto {
namespace {

EventKind KindOf(const RawEvent& raw) {
  const bool is_interval = raw.phase == "X";
  if (raw.IsMemory()) return EventKind::kMemory;
  for (const Category& category : kCategories) {
    const EventKind kind = category.kind;
    const bool wants_interval = IsThreadSpan(kind) || IsCall(kind) || IsDeviceWork(kind);
    if (category.name != raw.category || wants_interval != is_interval) continue;
    if (kind == EventKind::kPython && raw.name.starts_with(kModulePrefix))
      return EventKind::kModule;
    if (kind != EventKind::kMemory) return kind;
  }
  return is_interval ? EventKind::kOther : EventKind::kInstant;
}

TrackKind TrackKindOf(EventKind kind, const RawEvent& raw) {
  if (IsCall(kind)) return TrackKind::kCalls;
  if (IsDeviceWork(kind)) return TrackKind::kStream;
  const bool is_foreign_instant = kind == EventKind::kInstant && raw.category != "instant";
  return kind == EventKind::kOther || is_foreign_instant ? TrackKind::kOther : TrackKind::kThread;
}

}  // namespace

absl::Status Assembler::Add(const RawEvent& raw) {
  if (raw.phase == "M") {
    if (raw.name == "process_name") process_names_[raw.pid] = raw.arg_name;
    if (raw.name == "thread_name") thread_names_[{raw.pid, raw.tid}] = raw.arg_name;
    return absl::OkStatus();
  }
  // Flow arrows only repeat what correlation ids and sequence numbers say.
  if (raw.phase == "s" || raw.phase == "f" || raw.phase == "t") return absl::OkStatus();
  if (raw.phase.empty()) return absl::InvalidArgumentError("an event has no \"ph\"");
  if (raw.phase != "X" && raw.phase != "i" && raw.phase != "I" &&
      (raw.phase != "C" || raw.category != "counter")) {
    ++skipped_phases_[raw.phase.substr(0, 1)];
    return absl::OkStatus();
  }
  if (!raw.time) return absl::InvalidArgumentError("an event has no \"ts\"");

  Event event;
  event.kind = KindOf(raw);
  event.start = *raw.time;
  event.end = event.start + std::max<int64_t>(raw.duration, 0);
  event.name = builder_.Intern(raw.name);
  event.value = raw.correlation;
  event.flags = raw.flags;
  if (event.kind == EventKind::kCounter) {
    event.value = std::bit_cast<uint64_t>(raw.arg_value.value_or(0));
  } else if (event.kind == EventKind::kStep) {
    event.value = static_cast<uint64_t>(std::clamp(raw.arg_value.value_or(0), 0.0, 1e18));
  } else if (!raw.args.empty()) {
    event.args = args_.size();
    args_.push_back(raw.args);
  }
  if (event.kind == EventKind::kOp && raw.sequence.value_or(-1) >= 0) {
    event.flags |= Event::kHasSequence | (raw.forward_thread > 0 ? Event::kBackward : 0);
    event.value = abi::PackSequence(raw.forward_thread, *raw.sequence);
  } else if (IsHostSpan(event.kind) && raw.debug_handle.value_or(-1) != -1) {
    event.flags |= Event::kHasHandle;
    event.value = *raw.debug_handle;
  } else if (raw.address && raw.bytes && raw.allocated && event.kind == EventKind::kMemory) {
    event.value = *raw.address;
    event.id = *raw.bytes;
    event.link = *raw.allocated;
  }
  origins_.Describe(raw, event);

  TrackKey key{TrackKindOf(event.kind, raw), raw.pid, raw.tid, {}};
  if (key.kind == TrackKind::kOther) key.category = raw.category;
  if (key.kind == TrackKind::kStream && key.tid.starts_with("stream ")) key.tid.erase(0, 7);
  events_[key].push_back(event);
  return absl::OkStatus();
}

// A process is a pid with host events. Devices, and the profiler's own rows, have pids too.
void Assembler::AddProcesses(FileFacts& facts) {
  for (Process& process : facts.processes) {
    const std::string pid = std::to_string(process.pid);
    process_by_pid_[pid] = builder_.AddProcess(std::move(process));
  }
  const auto add = [&](const std::string& pid) {
    Process process;
    if (!absl::SimpleAtoi(pid, &process.pid)) process.pid = 0;
    process.command = process_names_[pid];
    process.rank = facts.rank;
    process.world_size = facts.world_size;
    process_by_pid_[pid] = builder_.AddProcess(std::move(process));
  };
  for (const auto& [key, events] : events_) {
    const bool is_host = key.kind == TrackKind::kThread || key.kind == TrackKind::kCalls;
    if (is_host && !process_by_pid_.contains(key.pid)) add(key.pid);
  }
  if (process_by_pid_.empty() && !events_.empty()) add("");
  if (process_by_pid_.size() < 2) return;
  for (const auto& [key, events] : events_) {
    if (key.kind != TrackKind::kCalls) continue;
    for (const Event& call : events) {
      process_by_correlation_.try_emplace(call.value, process_by_pid_[key.pid]);
    }
  }
}

// Device work does not name its process, so it goes with its launch.
std::map<uint32_t, std::vector<Event>> Assembler::SplitByProcess(const TrackKey& key,
                                                                 std::vector<Event> events) {
  std::map<uint32_t, std::vector<Event>> split;
  if (key.kind != TrackKind::kStream) {
    const auto owner = process_by_pid_.find(key.pid);
    split[owner != process_by_pid_.end() ? owner->second : 0] = std::move(events);
    return split;
  }
  for (const Event& work : events) {
    const auto owner = process_by_correlation_.find(work.value);
    split[owner != process_by_correlation_.end() ? owner->second : 0].push_back(work);
  }
  return split;
}

void Assembler::AddThreadBlocks(uint32_t track, std::vector<Event>& events) {
  // Stable, since a parent and its child can have equal times and only the file's order tells.
  std::stable_sort(events.begin(), events.end(), [](const Event& a, const Event& b) {
    return std::tie(a.start, b.end) < std::tie(b.start, a.end);
  });
  BlockBuilder block(track);
  int64_t from = events.front().start;
  int64_t last_end = from;
  const auto seal = [&](int64_t to, bool is_last) {
    size_t carried = 0;
    for (Event& event : block.events()) {
      const bool continues =
          !is_last && IsThreadSpan(event.kind) && event.end > to && ++carried <= trd::kMaxRows / 2;
      event.flags = (event.flags & ~Event::kContinues) | (continues ? Event::kContinues : 0);
    }
    builder_.AddBlock(block.Seal(std::exchange(from, to), to));
  };
  origins_.BeginThread();
  for (Event event : events) {
    if (block.IsFull()) seal(event.start, false);
    if (IsThreadSpan(event.kind)) event.id = ++(IsHostSpan(event.kind) ? last_id_ : last_call_id_);
    origins_.Nest(event);
    event.args = block.InternArgs(args_[event.args]);
    block.events().push_back(event);
    last_end = std::max(last_end, event.end);
  }
  seal(last_end, true);
}

void Assembler::AddUnorderedBlocks(uint32_t track, const std::vector<Event>& events) {
  BlockBuilder block(track);
  for (Event event : events) {
    if (block.IsFull()) builder_.AddBlock(block.Seal());
    event.args = block.InternArgs(args_[event.args]);
    block.events().push_back(event);
  }
  builder_.AddBlock(block.Seal());
}

absl::Status Assembler::Finish(FileFacts facts, TraceWriter& writer) {
  AddProcesses(facts);
  TraceInfo& info = facts.info;
  info.imported = true;
  info.start = events_.empty() ? 0 : kMaxTime;
  info.end = events_.empty() ? 0 : -kMaxTime;
  for (const auto& [phase, count] : skipped_phases_) {
    info.warnings.push_back(
        fmt::format("skipped {} of type \"{}\", which torch.profiler never writes",
                    Plural(count, "event"), ToValidUtf8(phase)));
  }
  for (auto& [key, all] : events_) {
    for (Event& event : all) {
      if (__builtin_add_overflow(event.end, facts.base_time, &event.end) || event.end >= kMaxTime) {
        return absl::InvalidArgumentError("its times, with baseTimeNanoseconds, are out of range");
      }
      event.start += facts.base_time;
      info.start = std::min(info.start, event.start);
      info.end = std::max(info.end, event.end);
    }
    for (auto& [process, events] : SplitByProcess(key, std::move(all))) {
      const bool is_own_pid = key.kind != TrackKind::kStream &&
                              key.pid == std::to_string(builder_.processes()[process].pid);
      const uint32_t track =
          builder_.AddTrack({process, key.kind, is_own_pid ? "" : key.pid, key.tid,
                             thread_names_[{key.pid, key.tid}], key.category});
      if (key.kind == TrackKind::kThread) {
        AddThreadBlocks(track, events);
      } else {
        AddUnorderedBlocks(track, events);
      }
      RETURN_IF_ERROR(writer.Write(builder_.TakeBatch()));
    }
  }
  builder_.EditInfo() = std::move(info);
  RETURN_IF_ERROR(writer.Write(builder_.TakeBatch()));
  return writer.Finish();
}

}  // namespace tracerd::kineto
