#include "trace/formats/kineto_export.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "trace/base/text.h"
#include "trace/correlate/correlator.h"
#include "trace/formats/kineto_args.h"
#include "trace/formats/kineto_names.h"

namespace tracerd::kineto {
namespace {

// Kineto's base time is the clock floored to a quarter of a year, which keeps `ts` exact in
// doubles.
constexpr int64_t kBasePeriod = int64_t{7'889'238} * 1'000'000'000;
constexpr KindSet kInstants = SetOf(EventKind::kInstant, EventKind::kCounter, EventKind::kStep,
                                    EventKind::kGap, EventKind::kMemory);
// Above any real pid.
constexpr int64_t kPidStride = 10'000'000;

std::string Quoted(std::string_view text) {
  std::string json;
  AppendJsonString(json, text);
  return json;
}

std::string NumberOrQuoted(const std::string& text) {
  int64_t number = 0;
  return absl::SimpleAtoi(text, &number) ? std::to_string(number) : Quoted(text);
}

std::string_view CategoryOf(const Event& event, const Track& track) {
  if (track.kind == TrackKind::kOther) return track.category;
  for (const Category& category : kCategories) {
    if (category.kind == event.kind) return category.name;
  }
  return "unknown";
}

// The format has one space of pids, devices and correlation ids, so processes that share a file
// are moved apart. The first keeps its own numbers.
struct Placement {
  int64_t pid = 0;
  uint64_t device_user = 0;  // its place among the processes with CUDA events
};

class Exporter {
 public:
  Exporter(std::span<Trace> traces, const ByteSink& sink) : traces_(traces), sink_(sink) {}

  absl::Status Run(const Progress& progress) {
    WriteTopLevel();
    uint64_t blocks = 0;
    for (const Trace& trace : traces_) blocks += trace.blocks().size();
    uint64_t done = 0;
    for (size_t index = 0; index < traces_.size(); ++index) {
      BeginTrace(index);
      Correlator correlator(*trace_);
      ArgsWriter args_writer(*trace_);
      for (size_t block = 0; block < trace_->blocks().size(); ++block) {
        WriteBlock(block, correlator, args_writer);
        RETURN_IF_ERROR(sink_(out_));
        out_.clear();
        if (progress) progress(++done, blocks);
      }
      RETURN_IF_ERROR(trace_->status());
    }
    return sink_(out_ + "\n]}\n");
  }

 private:
  template <typename... Args>
  void Print(fmt::format_string<Args...> format, Args&&... args) {
    fmt::memory_buffer buffer;
    fmt::format_to(fmt::appender(buffer), format, std::forward<Args>(args)...);
    out_.append(buffer.data(), buffer.size());
  }

  void PrintTime(const char* key, int64_t time) {
    Print(", \"{}\": {}{}.{:03}", key, time < 0 ? "-" : "", std::abs(time) / 1000,
          std::abs(time) % 1000);
  }

  void BeginObject() { out_ += std::exchange(separator_, ",\n{"); }

  MetadataUpdate PlaceProcesses() {
    MetadataUpdate merged{.info = traces_.front().info(), .processes = {}, .tracks = {}};
    merged.info->warnings.clear();
    std::set<int64_t> pids;
    uint64_t device_users = 0;
    for (const Trace& trace : traces_) {
      merged.info->start = std::min(merged.info->start, trace.info().start);
      merged.info->warnings.insert(merged.info->warnings.end(), trace.info().warnings.begin(),
                                   trace.info().warnings.end());
      std::set<uint32_t> uses_device;
      for (const Track& track : trace.tracks()) {
        if (track.kind == TrackKind::kCalls || track.kind == TrackKind::kStream) {
          uses_device.insert(track.process);
        }
      }
      std::vector<Placement>& placements = placements_.emplace_back();
      for (Process process : trace.processes()) {
        while (!pids.insert(process.pid).second)
          process.pid = (process.pid % kMaxTime) + kPidStride;
        placements.push_back(
            {process.pid, uses_device.contains(placements.size()) ? device_users++ : 0});
        merged.processes.emplace(merged.processes.size(), std::move(process));
      }
    }
    return merged;
  }

  void WriteTopLevel() {
    MetadataUpdate metadata = PlaceProcesses();
    std::map<std::string, std::string> keys = std::exchange(metadata.info->imported_keys, {});
    keys.try_emplace("schemaVersion", "1");
    keys.try_emplace("displayTimeUnit", "\"ms\"");
    std::set<std::pair<int32_t, int32_t>> ranks;
    for (const auto& [index, process] : metadata.processes) {
      if (process.rank) ranks.emplace(*process.rank, process.world_size.value_or(0));
    }
    if (ranks.size() > 1) keys.erase("distributedInfo");
    if (ranks.size() == 1) {
      const auto [rank, world_size] = *ranks.begin();
      keys.try_emplace("distributedInfo",
                       world_size > 0
                           ? fmt::format(R"({{"rank": {}, "world_size": {}}})", rank, world_size)
                           : fmt::format(R"({{"rank": {}}})", rank));
    }
    base_ = std::max<int64_t>(metadata.info->start, 0) / kBasePeriod * kBasePeriod;
    out_ += "{\n";
    for (const auto& [key, json] : keys) Print("\"{}\": {},\n", key, json);
    Print("\"baseTimeNanoseconds\": {},\n\"{}\": {},\n\"traceEvents\": [", base_, kMetadataKey,
          ToJson(metadata));
  }

  void WriteName(const char* what, const std::string& place, const std::string& name) {
    if (name.empty() || !named_.insert(what + place).second) return;
    BeginObject();
    Print(R"("ph": "M", "name": "{}", {}, "args": {{"name": {}}}}})", what, place, Quoted(name));
  }

  void BeginTrace(size_t index) {
    trace_ = &traces_[index];
    placement_ = placements_[index];
    names_.clear();
    for (const std::string& text : trace_->strings()) names_.push_back(Quoted(text));
    places_.clear();
    for (const Track& track : trace_->tracks()) {
      const Process& process = trace_->processes()[track.process];
      const Placement& placement = placement_[track.process];
      std::string pid = track.pid.empty() ? std::to_string(placement.pid) : Quoted(track.pid);
      if (int32_t device = 0; absl::SimpleAtoi(track.pid, &device)) {
        pid = std::to_string(device - static_cast<int64_t>(placement.device_user) * kPidStride);
      }
      places_.push_back(fmt::format(R"("pid": {}, "tid": {})", pid, NumberOrQuoted(track.tid)));
      const std::string rank = process.rank ? fmt::format(" (rank {})", *process.rank) : "";
      const std::string whole = fmt::format(R"("pid": {}, "tid": 0)", pid);
      if (track.kind == TrackKind::kStream)
        WriteName("process_name", whole, "GPU " + track.pid + rank);
      if (track.pid.empty()) WriteName("process_name", whole, process.command + rank);
      WriteName("thread_name", places_.back(), track.name);
    }
  }

  void WriteBlock(size_t index, Correlator& correlator, ArgsWriter& args_writer) {
    const EventBlock block = trace_->ReadEvents(index);
    const Track& track = trace_->tracks()[block.track];
    std::vector<Link> links;
    if (track.kind == TrackKind::kStream) {
      links = trace_->ReadLinks(index);
      correlator.Complete(block, links);
    }
    args_writer.BeginBlock(block);
    for (size_t i = 0; i < block.events.size(); ++i) {
      const Event& event = block.events[i];
      const Link link = links.empty() ? Link{} : links[i];
      const uint64_t correlation = event.value + (placement_[track.process].device_user << 32);
      const std::string& args = args_writer.Write(i, link, correlation);
      if (event.Has(Event::kContinues)) continue;
      WriteEvent(event, block.track, args);
      if (!link.Has(Link::kHasLaunch)) continue;
      WriteFlow(R"("s")", link.launch_track, link.launch_start, correlation);
      WriteFlow(R"("f", "bp": "e")", block.track, event.start, correlation);
    }
  }

  void WriteEvent(const Event& event, uint32_t track, const std::string& args) {
    const bool is_instant = IsIn(event.kind, kInstants);
    const char* phase = event.kind == EventKind::kCounter ? R"("C")"
                        : is_instant                      ? R"("i", "s": "t")"
                                                          : R"("X")";
    BeginObject();
    Print(R"("ph": {}, "cat": {}, "name": {}, {})", phase,
          Quoted(CategoryOf(event, trace_->tracks()[track])), names_[event.name], places_[track]);
    PrintTime("ts", event.start - base_);
    if (!is_instant) PrintTime("dur", event.end - event.start);
    Print(", \"args\": {{{}}}}}", args);
  }

  void WriteFlow(const char* phase, uint32_t track, int64_t time, uint64_t id) {
    BeginObject();
    Print(R"("ph": {}, "cat": "ac2g", "name": "ac2g", "id": {}, {})", phase, id, places_[track]);
    PrintTime("ts", time - base_);
    out_ += '}';
  }

  std::span<Trace> traces_;
  const ByteSink& sink_;
  std::string out_;
  const char* separator_ = "\n{";
  int64_t base_ = 0;
  std::vector<std::vector<Placement>> placements_;
  std::set<std::string> named_;

  // Of the trace being written.
  Trace* trace_ = nullptr;
  std::span<const Placement> placement_;
  std::vector<std::string> names_;
  std::vector<std::string> places_;
};

}  // namespace

absl::Status Export(std::span<Trace> traces, const ByteSink& sink, const ExportOptions& options) {
  return Exporter(traces, sink).Run(options.progress);
}

}  // namespace tracerd::kineto
