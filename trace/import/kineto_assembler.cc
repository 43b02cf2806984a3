#include "trace/import/kineto_assembler.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "proto/stored_values.h"
#include "trace/analysis/placement.h"
#include "trace/import/stream_filter.h"
#include "trace/model/code_roles.h"
#include "trace/model/kineto_names.h"

namespace tracerd::importer::kineto {
namespace {

bool HasOnlyValue(const RawEvent& raw) {
  const model::Args args = raw.args.args();
  return raw.arg_value && raw.extras.size() == 0 && ++args.begin() == args.end();
}

bool CanBe(model::EventKind kind, const RawEvent& raw) {
  switch (kind) {
    case model::EventKind::kMemory:
      return false;
    case model::EventKind::kCounter:
      return raw.phase == 'C' && HasOnlyValue(raw);
    case model::EventKind::kStep:
      return raw.phase == 'i' && HasOnlyValue(raw);
    case model::EventKind::kInstant:
    case model::EventKind::kGap:
      return raw.phase == 'i';
    default:
      return raw.phase == 'X';
  }
}

std::optional<model::EventKind> KindOnOtherAccelerator(const RawEvent& raw) {
  for (const model::kineto::OtherCategory& rule : model::kineto::kOtherCategories) {
    if (raw.phase == 'X' && model::Matches(raw.category, rule.categories) &&
        (rule.names.empty() || model::Matches(raw.name, rule.names))) {
      return rule.kind;
    }
  }
  return std::nullopt;
}

bool HasOwnCategory(model::EventKind kind, const RawEvent& raw) {
  return (model::IsCall(kind) || model::IsDeviceWork(kind)) &&
         std::ranges::find(model::kineto::kCategories, raw.category,
                           &model::kineto::Category::name) == model::kineto::kCategories.end();
}

model::EventKind KindOf(const RawEvent& raw) {
  if (raw.IsMemory()) return model::EventKind::kMemory;
  for (const model::kineto::Category& category : model::kineto::kCategories) {
    if (category.name != raw.category || !CanBe(category.kind, raw)) continue;
    const bool is_module = category.kind == model::EventKind::kPython &&
                           raw.name.starts_with(model::kineto::kModulePrefix);
    return is_module ? model::EventKind::kModule : category.kind;
  }
  if (raw.phase != 'X') return model::EventKind::kInstant;
  if (raw.category.empty() && raw.pid == model::kineto::kLegacyOpsPid) return model::EventKind::kOp;
  return KindOnOtherAccelerator(raw).value_or(model::EventKind::kOther);
}

model::TrackKind TrackKindOf(model::EventKind kind, const RawEvent& raw) {
  if (model::IsCall(kind)) return model::TrackKind::kCalls;
  if (model::IsDeviceWork(kind)) return model::TrackKind::kStream;
  const bool is_foreign_instant =
      kind == model::EventKind::kInstant && (raw.category != "instant" || raw.phase != 'i');
  return kind == model::EventKind::kOther || is_foreign_instant ? model::TrackKind::kOther
                                                                : model::TrackKind::kThread;
}

// False if the event has no room for a correlation id.
bool SetValue(const RawEvent& raw, model::Event& event) {
  if (event.kind == model::EventKind::kCounter) {
    event.value = std::bit_cast<uint64_t>(raw.arg_value.value_or(0));
  } else if (event.kind == model::EventKind::kStep) {
    event.value = static_cast<uint64_t>(std::clamp(raw.arg_value.value_or(0), 0.0, 1e18));
  } else if (event.kind == model::EventKind::kOp && raw.sequence.value_or(-1) >= 0) {
    event.flags |=
        model::Event::kHasSequence | (raw.forward_thread > 0 ? model::Event::kBackward : 0);
    event.value = abi::PackSequence(raw.forward_thread, raw.sequence.value_or(0));
  } else if (model::IsHostSpan(event.kind) && raw.debug_handle.value_or(-1) != -1) {
    event.flags |= model::Event::kHasHandle;
    event.value = raw.debug_handle.value_or(0);
  } else if (event.kind == model::EventKind::kMemory) {
    event.value = raw.address.value_or(0);
    event.id = raw.bytes.value_or(0);
    event.link = raw.allocated.value_or(0);
  } else if (!model::IsPythonCall(event.kind)) {
    event.value = raw.correlation;
    return true;
  }
  return false;
}

// Puts those extras, and one more if it has a name, before the arguments.
void JoinExtras(model::Args extras, std::string_view name, std::string_view text, model::Args args,
                model::ArgsBuilder& out) {
  out.Clear();
  if (!extras.empty() || !name.empty()) {
    out.Begin(model::Key::kExtras).PutObject([&] {
      out.AddAll(extras);
      if (!name.empty()) out.Add(name, text);
    });
  }
  out.AddAll(args);
}

}  // namespace

uint32_t Assembler::BucketOf(model::EventKind kind, const RawEvent& raw) {
  const model::TrackKind track = TrackKindOf(kind, raw);
  std::string_view tid = raw.tid;
  if (track == model::TrackKind::kStream && tid.starts_with("stream ")) tid.remove_prefix(7);
  const std::string_view category =
      track == model::TrackKind::kOther ? raw.category : std::string_view();
  // No UTF-8 has the separator.
  text_.assign(1, static_cast<char>(track)).append(raw.pid).append(1, '\xff');
  text_.append(tid).append(1, '\xff').append(category).append(1, '\xff').append(raw.owner);
  const auto [known, is_new] = bucket_by_text_.try_emplace(text_, buckets_.size());
  if (is_new)
    buckets_.push_back({track, raw.pid, std::string(tid), std::string(category), raw.owner});
  return known->second;
}

absl::Status Assembler::Add(const RawEvent& raw, uint64_t order) {
  constexpr size_t kMostTimeless = 16384;
  if (raw.time != 0 || !(model::IsCall(KindOf(raw)) || model::IsDeviceWork(KindOf(raw))))
    return Store(raw, order);
  if (timeless_.size() < kMostTimeless) {
    timeless_.emplace_back(raw, order);
  } else {
    ++more_timeless_;
  }
  return absl::OkStatus();
}

// In a file whose times count from its own start, 0 is a time like any other.
absl::Status Assembler::StoreOrLoseTimeless() {
  constexpr int64_t kFarFromZero = 1'000'000'000;
  if (start_ <= end_ && start_ > kFarFromZero) {
    more_timeless_ += timeless_.size();
    return absl::OkStatus();
  }
  for (const auto& [raw, order] : timeless_) RETURN_IF_ERROR(Store(raw, order));
  return absl::OkStatus();
}

void Assembler::CountLoss(uint32_t process, const char* cause, uint64_t events) {
  if (events == 0) return;
  builder_.EditProcess(process).losses.push_back({cause, "", events});
  facts_.info.warnings.push_back(
      fmt::format("set aside {} with {}", Plural(events, "event"), cause));
}

absl::Status Assembler::Store(const RawEvent& raw, uint64_t order) {
  model::Event event;
  event.kind = KindOf(raw);
  event.start = raw.time.value_or(0);
  event.end = event.start + std::max<int64_t>(raw.duration, 0);
  event.name = builder_.Intern(raw.name);
  event.flags = raw.flags;
  const bool holds_correlation = SetValue(raw, event);
  origins_.Describe(raw, event);
  start_ = std::min(start_, event.start);
  end_ = std::max(end_, event.end);
  // Any program may have counters and marks in categories that are named like ours.
  has_torch_events_ |= event.kind == model::EventKind::kMemory ||
                       (raw.phase == 'X' && event.kind != model::EventKind::kOther);

  const uint32_t bucket = BucketOf(event.kind, raw);
  if (bucket >= kMaxTracks) {
    return absl::InvalidArgumentError("it has more than " + Plural(kMaxTracks, "thread"));
  }
  const bool is_only_value =
      event.kind == model::EventKind::kCounter || event.kind == model::EventKind::kStep;
  const bool has_own_phase = event.kind == model::EventKind::kInstant && raw.phase != 'i';
  if (HasOwnCategory(event.kind, raw)) {
    JoinExtras(raw.extras.args(), "cat", raw.category, raw.args.args(), args_);
  } else {
    JoinExtras(raw.extras.args(), has_own_phase ? "ph" : "", {&raw.phase, 1},
               is_only_value ? model::Args() : raw.args.args(), args_);
  }
  if (!holds_correlation && raw.correlation != 0)
    args_.Add(model::Key::kCorrelation, raw.correlation);
  return sorter_.Add(bucket, {event, order, bucket}, args_.args().coded());
}

// In a file that is not torch.profiler's, every event is a thread's, whatever its category.
Assembler::Tracks Assembler::ListTracks() const {
  Tracks tracks;
  for (uint32_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    const TrackKey& key = buckets_[bucket];
    tracks[has_torch_events_ ? key : TrackKey{model::TrackKind::kThread, key.pid, key.tid, {}, {}}]
        .push_back(bucket);
  }
  return tracks;
}

// A process is a pid with host events. Devices, and the profiler's own rows, have pids too.
void Assembler::AddProcesses(const Tracks& tracks) {
  const bool has_ranks =
      std::any_of(facts_.processes.begin(), facts_.processes.end(),
                  [](const model::Process& each) { return each.rank.has_value(); });
  for (model::Process& process : facts_.processes) {
    if (!has_ranks) process.rank = facts_.rank;
    const std::string pid = std::to_string(process.pid);
    process_by_pid_[pid] = builder_.AddProcess(std::move(process));
  }
  const auto add = [&](const std::string& pid) {
    model::Process process;
    if (!absl::SimpleAtoi(pid, &process.pid)) process.pid = 0;
    process.command = facts_.process_names[pid];
    process.rank = facts_.rank;
    process.world_size = facts_.world_size;
    process.gpu_model = facts_.gpu_model;
    process_by_pid_[pid] = builder_.AddProcess(std::move(process));
  };
  for (const auto& [key, buckets] : tracks) {
    const bool is_host =
        key.kind == model::TrackKind::kThread || key.kind == model::TrackKind::kCalls;
    if (is_host && !process_by_pid_.contains(key.pid)) add(key.pid);
    if (!key.owner.empty() && key.kind == model::TrackKind::kStream &&
        !process_by_pid_.contains(key.owner))
      add(key.owner);
  }
  if (process_by_pid_.empty() && !tracks.empty()) add("");
}

// Device work does not name its process, so it goes with its launch. Calls are written first.
uint32_t Assembler::ProcessOf(const TrackKey& key, const model::Event& event, uint32_t by_pid) {
  if (const auto owner = process_by_pid_.find(key.owner);
      !key.owner.empty() && owner != process_by_pid_.end()) {
    return owner->second;
  }
  if (process_by_pid_.size() < 2 || key.kind == model::TrackKind::kThread) return by_pid;
  if (key.kind == model::TrackKind::kCalls) {
    correlations_[by_pid].Insert(event.value);
    if (event.value != 0)
      process_by_range_.try_emplace(analysis::Placement::RangeOf(event.value), by_pid);
    return by_pid;
  }
  for (const auto& [process, ids] : correlations_) {
    if (event.value == 0 || !ids.Contains(event.value)) continue;
    process_by_device_.try_emplace(key.pid, process);
    return process;
  }
  if (key.kind != model::TrackKind::kStream && process_by_pid_.contains(key.pid)) return by_pid;
  // Without its launch, it goes by how an export of many processes moves them apart.
  const auto range = process_by_range_.find(analysis::Placement::RangeOf(event.value));
  if (event.value != 0 && range != process_by_range_.end()) return range->second;
  const auto device = process_by_device_.find(key.pid);
  return device != process_by_device_.end() ? device->second : by_pid;
}

model::Track Assembler::Describe(const TrackKey& key, uint32_t process) {
  const bool is_stream = key.kind == model::TrackKind::kStream;
  const bool is_own_pid =
      !is_stream && key.pid == std::to_string(builder_.processes()[process].pid);
  std::string name = facts_.thread_names[{key.pid, key.tid}];
  if (is_stream && name.empty()) name = "stream " + key.tid;
  const std::string pid = key.pid.empty() ? std::string(model::kineto::kEmptyPid) : key.pid;
  return {process, key.kind, is_own_pid ? "" : pid, key.tid, name, key.category};
}

absl::Status Assembler::WriteTrack(const TrackKey& key, const std::vector<uint32_t>& buckets,
                                   store::TraceWriter& writer) {
  const auto owner = process_by_pid_.find(key.pid);
  const uint32_t by_pid =
      owner != process_by_pid_.end() && key.kind != model::TrackKind::kStream ? owner->second : 0;
  std::map<uint32_t, StreamFilter> by_process;
  origins_.BeginThread();
  const auto write = [&](const store::EventSorter::Item& item, std::string_view args) {
    model::Event event = item.event;
    event.start += facts_.base_time;
    event.end += facts_.base_time;
    if (key.kind != buckets_[item.tag].kind) {
      if (event.kind == model::EventKind::kOther) event.kind = model::EventKind::kSpan;
      const model::Args own(args);
      JoinExtras(own.extras(), "cat", buckets_[item.tag].category, own.WithoutExtras(), args_);
      args = args_.args().coded();
    }
    if (model::IsThreadSpan(event.kind))
      event.id = ++(model::IsHostSpan(event.kind) ? last_id_ : last_call_id_);
    if (key.kind == model::TrackKind::kThread) origins_.Nest(event);
    const uint32_t process = ProcessOf(key, event, by_pid);
    auto track = by_process.find(process);
    if (track == by_process.end()) {
      track =
          by_process.try_emplace(process, builder_, writer, Describe(key, process), written_).first;
    }
    return track->second.Add(event, args);
  };
  RETURN_IF_ERROR(sorter_.Drain(buckets, write));
  for (auto& [process, track] : by_process) {
    RETURN_IF_ERROR(track.Finish());
    impossible_[process] += track.set_aside();
  }
  return absl::OkStatus();
}

absl::Status Assembler::Finish(FileFacts facts, store::TraceWriter& writer) {
  facts_ = std::move(facts);
  RETURN_IF_ERROR(StoreOrLoseTimeless());
  const Tracks tracks = ListTracks();
  if (!tracks.empty() && end_ >= model::kMaxTime - facts_.base_time) {
    return absl::InvalidArgumentError("its times, with baseTimeNanoseconds, are out of range");
  }
  AddProcesses(tracks);
  // The file's first thread stays first: Holistic Trace Analysis takes a file's first event for
  // the launch of each kernel that has none, and should find the same one in an export.
  for (const bool wants_first : {true, false}) {
    for (const auto& [key, buckets] : tracks) {
      const bool is_first = key.kind == model::TrackKind::kThread && buckets.front() == 0;
      if (is_first == wants_first) RETURN_IF_ERROR(WriteTrack(key, buckets, writer));
    }
  }
  CountLoss(0, "no times", more_timeless_);
  for (const auto& [process, events] : impossible_)
    CountLoss(process, "an end long after that of later work on the same stream", events);
  model::TraceInfo& info = builder_.EditInfo() = std::move(facts_.info);
  info.imported = true;
  info.start = tracks.empty() ? 0 : written_.start;
  info.end = tracks.empty() ? 0 : written_.end;
  RETURN_IF_ERROR(writer.Write(builder_.TakeBatch()));
  return writer.Finish();
}

}  // namespace tracerd::importer::kineto
