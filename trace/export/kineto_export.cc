#include "trace/export/kineto_export.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "trace/analysis/placement.h"
#include "trace/analysis/steps.h"
#include "trace/export/timeline.h"
#include "trace/model/args_json.h"
#include "trace/model/kineto_names.h"
#include "trace/model/kineto_numbers.h"

namespace tracerd::exporter::kineto {
namespace {

// Kineto's base time is the clock floored to a quarter of a year, which keeps `ts` exact in
// doubles.
constexpr int64_t kBasePeriod = int64_t{7'889'238} * 1'000'000'000;
// Above any real tid or stream.
constexpr int64_t kFirstSpareTid = 2'000'000'000;
constexpr size_t kFlushBytes = size_t{1} << 20;

std::string Quoted(std::string_view text) {
  std::string json;
  AppendJsonString(json, text);
  return json;
}

std::string NumberOrQuoted(const std::string& text) {
  int64_t number = 0;
  return absl::SimpleAtoi(text, &number) && std::to_string(number) == text ? text : Quoted(text);
}

std::string PlaceOf(const std::string& pid, const std::string& tid) {
  return fmt::format(R"("pid": {}, "tid": {})", NumberOrQuoted(pid), NumberOrQuoted(tid));
}

void AppendMicroseconds(std::string& out, int64_t time) {
  out.append(time < 0 ? "-" : "").append(fmt::format_int(std::abs(time) / 1000).c_str());
  if (time % 1000 == 0) return;
  out.append(".").append(fmt::format_int(1000 + std::abs(time) % 1000).c_str() + 1);
}

// Moves the times of events that are written one to a line.
std::string Shifted(const std::string& events, int64_t by) {
  if (by == 0) return events;
  std::string shifted;
  for (const absl::string_view line : absl::StrSplit(events, '\n', absl::SkipEmpty())) {
    const model::ParsedJson event({line.data(), line.size()});
    model::ArgsBuilder moved;
    for (const model::Member& member : event.value().members()) {
      const bool is_time = member.name == "ts";
      if (const auto time = model::kineto::ParseMicroseconds(is_time ? JsonOf(member) : "")) {
        std::string digits;
        AppendMicroseconds(digits, *time + by);
        moved.Begin(member).PutNumber(digits);
      } else {
        moved.Add(member);
      }
    }
    model::AppendJson(shifted += shifted.empty() ? "{" : ",\n{", moved.args());
    shifted += '}';
  }
  return shifted;
}

std::optional<std::string> DistributedInfo(const model::MetadataUpdate& metadata,
                                           std::map<std::string, std::string>& keys,
                                           std::optional<int32_t> assumed_rank) {
  const auto imported = keys.extract("distributedInfo");
  std::set<std::pair<int32_t, int32_t>> ranks;
  for (const auto& [index, process] : metadata.processes) {
    if (process.rank) ranks.emplace(*process.rank, process.world_size.value_or(0));
  }
  if (ranks.empty() && assumed_rank) return fmt::format(R"({{"rank": {}}})", *assumed_rank);
  if (!ranks.empty() && ranks.begin()->first != ranks.rbegin()->first) return std::nullopt;
  if (imported) return imported.mapped();
  if (ranks.empty()) return std::nullopt;
  const auto [rank, world_size] = *ranks.rbegin();
  return world_size > 0 ? fmt::format(R"({{"rank": {}, "world_size": {}}})", rank, world_size)
                        : fmt::format(R"({{"rank": {}}})", rank);
}

class Exporter final : public TimelineVisitor {
 public:
  Exporter(std::span<store::Trace> traces, const ByteSink& sink, const ExportOptions& options)
      : traces_(traces),
        sink_(sink),
        options_(options),
        placements_(analysis::PlaceProcesses(traces)) {}

  absl::Status Run() {
    WriteTopLevel();
    RETURN_IF_ERROR(WalkTimeline(traces_, *this, options_.progress));
    for (size_t trace = 0; trace < traces_.size(); ++trace) {
      const bool has_graph = std::ranges::count(traces_[trace].info().sources, "graph") != 0;
      if (!options_.file_rank && !has_graph) continue;
      for (uint32_t i = 0; i < placements_[trace].size(); ++i) WriteSteps(trace, i);
    }
    if (!untimed_.empty()) out_.append(separator_).append(untimed_);
    return sink_(out_ + "\n]}\n");
  }

  void BeginRow(const TimelineRow& row) override {
    row_ = &row;
    // Perfetto reads every negative tid as 0, so that such threads would run into one another.
    int32_t tid = 0;
    is_renumbered_ = absl::SimpleAtoi(row.tid, &tid) && tid < 0;
    lanes_ = {
        PlaceOf(row.pid, is_renumbered_ ? std::to_string(static_cast<uint32_t>(tid)) : row.tid)};
    if (has_own_names_) return;
    if (!row.process_name.empty() && named_pids_.insert(row.pid).second) {
      WriteName("process_name", PlaceOf(row.pid, "0"), row.process_name);
    }
    if (!row.name.empty()) WriteName("thread_name", lanes_.front(), row.name);
  }

  absl::Status Begin(const Slice& slice) override {
    while (lanes_.size() <= slice.lane) {
      const std::string name = row_->name.empty() ? "thread " + row_->tid : row_->name;
      lanes_.push_back(AddSpareThread(row_->pid, name + " (overlapping)"));
    }
    WriteEvent(slice);
    for (const Arrow& arrow : slice.arrows_out) {
      if (arrow.is_drawn) WriteArrowEnd(R"("s")", arrow, slice);
    }
    if (slice.arrow_in != nullptr) WriteArrowEnd(R"("f", "bp": "e")", *slice.arrow_in, slice);
    if (out_.size() < kFlushBytes) return absl::OkStatus();
    RETURN_IF_ERROR(sink_(out_));
    out_.clear();
    return absl::OkStatus();
  }

 private:
  template <typename... Args>
  void Print(fmt::format_string<Args...> format, Args&&... args) {
    fmt::memory_buffer buffer;
    fmt::format_to(fmt::appender(buffer), format, std::forward<Args>(args)...);
    out_.append(buffer.data(), buffer.size());
  }

  void PrintTime(std::string_view key, int64_t time) {
    AppendMicroseconds(out_.append(", \"").append(key).append("\": "), time);
  }

  void BeginObject() { out_.append(std::exchange(separator_, ",\n")).append("{"); }

  model::MetadataUpdate MergeMetadata() const {
    model::MetadataUpdate merged;
    model::TraceInfo& info = merged.info.emplace(traces_.front().info());
    info.warnings.clear();
    for (size_t i = 0; i < traces_.size(); ++i) {
      const model::TraceInfo& own = traces_[i].info();
      info.start = std::min(info.start, own.start);
      info.warnings.insert(info.warnings.end(), own.warnings.begin(), own.warnings.end());
      for (size_t index = 0; index < placements_[i].size(); ++index) {
        model::Process process = traces_[i].processes()[index];
        // An imported pid that is no number is found again from the events.
        if (process.pid == 0 && traces_.size() == 1 && placements_[i].size() > 1) continue;
        process.pid = placements_[i][index].pid;
        merged.processes.emplace(merged.processes.size(), std::move(process));
      }
    }
    return merged;
  }

  void WriteTopLevel() {
    model::MetadataUpdate metadata = MergeMetadata();
    model::TraceInfo& info = *metadata.info;  // NOLINT(bugprone-unchecked-optional-access)
    std::map<std::string, std::string> keys = std::exchange(info.imported_keys, {});
    const auto untimed = keys.extract(model::kineto::kEventsKey);
    const int64_t own_base = std::clamp<int64_t>(
        model::ParsedJson(keys[model::kineto::kBaseTimeKey]).value().integer().value_or(-1), -1,
        model::kMaxTime);
    base_ = KeepsBase(own_base) ? own_base
                                : std::max<int64_t>(info.start, 0) / kBasePeriod * kBasePeriod;
    keys[model::kineto::kBaseTimeKey] = std::to_string(base_);
    keys.try_emplace("schemaVersion", "1");
    keys.try_emplace("displayTimeUnit", "\"ms\"");

    out_ += "{\n";
    // First, since Holistic Trace Analysis takes the first "rank" that it finds in the text.
    if (const auto ranks = DistributedInfo(metadata, keys, options_.file_rank)) {
      Print("\"distributedInfo\": {},\n", *ranks);
    }
    for (const auto& [key, json] : keys) Print("\"{}\": {},\n", key, json);
    Print("\"{}\": {},\n\"{}\": [", model::kineto::kMetadataKey, model::ToJson(metadata),
          model::kineto::kEventsKey);
    if (!untimed || traces_.size() > 1 || untimed.mapped().size() < 2) return;
    untimed_ = Shifted(untimed.mapped().substr(1, untimed.mapped().size() - 2), own_base - base_);
    has_own_names_ = true;
  }

  // Some files from 2024 have nanoseconds since the epoch, which a reader's doubles round until
  // events no longer nest. A file for Holistic Trace Analysis keeps them, to keep its results.
  bool KeepsBase(int64_t base) const {
    if (base < 0 || traces_.size() > 1) return false;
    const auto is_rounded = [&](const model::BlockInfo& block) {
      return block.to - base > 2 * kBasePeriod && (block.from % 1000 != 0 || block.to % 1000 != 0);
    };
    const std::vector<model::BlockInfo>& blocks = traces_.front().blocks();
    return options_.file_rank || std::none_of(blocks.begin(), blocks.end(), is_rounded);
  }

  void WriteName(const char* what, const std::string& place, const std::string& name) {
    untimed_ += fmt::format(R"({}{{"ph": "M", "name": "{}", {}, "args": {{"name": {}}}}})",
                            untimed_.empty() ? "" : ",\n", what, place, Quoted(name));
  }

  std::string AddSpareThread(const std::string& pid, const std::string& name) {
    std::string place = PlaceOf(pid, std::to_string(next_spare_tid_++));
    WriteName("thread_name", fmt::format(R"({}, "{}": true)", place, model::kineto::kDerivedKey),
              name);
    return place;
  }

  void WriteEvent(const Slice& slice) {
    const model::Event& event = slice.event;
    BeginObject();
    if (const model::Value own = slice.extras.Named("ph")) {
      out_.append("\"ph\": ").append(model::JsonOf(own));
    } else if (event.kind == model::EventKind::kCounter) {
      out_ += R"("ph": "C")";
    } else if (slice.is_instant) {
      out_ += slice.extras.Named("s") ? R"("ph": "i")" : R"("ph": "i", "s": "t")";
    } else {
      out_ += R"("ph": "X")";
    }
    if (!slice.category.empty()) AppendJsonString(out_ += ", \"cat\": ", slice.category);
    AppendJsonString(out_ += ", \"name\": ", slice.trace.strings()[event.name]);
    out_.append(", ").append(lanes_[slice.lane]);
    if (slice.lane != 0 || is_renumbered_)
      Print(", \"{}\": {}", model::kineto::kOriginalTidKey, NumberOrQuoted(row_->tid));
    PrintTime("ts", event.start - base_);
    if (!slice.is_instant || event.end != event.start) PrintTime("dur", event.end - event.start);
    for (const model::Member& extra : slice.extras) {
      if (extra.name == "ph" || extra.name == "cat") continue;
      AppendJsonString(out_ += ", ", extra.name);
      out_.append(": ").append(model::JsonOf(extra));
    }
    model::AppendJson(out_ += ", \"args\": {", slice.args);
    out_ += "}}";
  }

  void WriteArrowEnd(const char* phase, const Arrow& arrow, const Slice& slice) {
    BeginObject();
    Print(R"("ph": {0}, "cat": "{1}", "name": "{1}", "id": {2}, {3})", phase,
          arrow.is_launch ? model::kineto::kLaunchArrow : model::kineto::kBackwardArrow, arrow.id,
          lanes_[slice.lane]);
    PrintTime("ts", slice.event.start - base_);
    out_ += '}';
  }

  // Holistic Trace Analysis knows a step only by a span with torch.profiler's name for it, and so
  // does Chakra's linker, which joins this file with the execution graph.
  void WriteSteps(size_t index, uint32_t process) {
    store::Trace& trace = traces_[index];
    const auto names_step = [](const std::string& name) {
      return model::NumberOfStep(name).has_value();
    };
    const model::Process& about = trace.processes()[process];
    if ((about.step_rule.empty() && about.step_on.empty()) ||
        std::any_of(trace.strings().begin(), trace.strings().end(), names_step)) {
      return;
    }
    const std::string place =
        AddSpareThread(std::to_string(placements_[index][process].pid), "steps");
    for (const analysis::StepRange& step : analysis::FindSteps(trace, process).ranges) {
      BeginObject();
      Print(R"("ph": "X", "cat": "user_annotation", "name": "{}{}", {}, "{}": true)",
            model::kProfilerStepPrefix, step.number, place, model::kineto::kDerivedKey);
      PrintTime("ts", step.start - base_);
      PrintTime("dur", step.end - step.start);
      out_ += ", \"args\": {}}";
    }
  }

  std::span<store::Trace> traces_;
  const ByteSink& sink_;
  const ExportOptions& options_;
  std::vector<std::vector<analysis::Placement>> placements_;
  std::string out_;
  const char* separator_ = "\n";
  int64_t base_ = 0;
  // Names of threads, and the like. They come last, as in torch.profiler's files.
  std::string untimed_;
  bool has_own_names_ = false;
  std::set<std::string> named_pids_;
  int64_t next_spare_tid_ = kFirstSpareTid;

  const TimelineRow* row_ = nullptr;
  bool is_renumbered_ = false;
  std::vector<std::string> lanes_;  // their pids and tids
};

}  // namespace

absl::Status Export(std::span<store::Trace> traces, const ByteSink& sink,
                    const ExportOptions& options) {
  return Exporter(traces, sink, options).Run();
}

}  // namespace tracerd::exporter::kineto
