#include "trace/export/perfetto_export.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <bit>
#include <map>
#include <protozero/pbf_writer.hpp>

#include "trace/analysis/memory.h"
#include "trace/export/timeline.h"
#include "trace/model/args_json.h"

namespace tracerd::exporter::perfetto {
namespace {

using Message = protozero::pbf_writer;
using Field = protozero::pbf_tag_type;

// The numbers in Perfetto's perfetto_trace.proto.
constexpr Field kTracePacket = 1;
namespace packet {
constexpr Field kTimestamp = 8, kSequenceId = 10, kTrackEvent = 11, kInternedData = 12,
                kSequenceFlags = 13, kTrackDescriptor = 60;
constexpr uint32_t kStateCleared = 1, kNeedsState = 2;
}  // namespace packet
namespace descriptor {
constexpr Field kUuid = 1, kName = 2, kProcess = 3, kThread = 4, kParentUuid = 5, kCounter = 8;
constexpr Field kPid = 1, kTid = 2, kThreadName = 5, kProcessName = 6, kCounterUnit = 3;
constexpr int32_t kNoUnit = 0, kBytes = 3;
}  // namespace descriptor
namespace track_event {
constexpr Field kCategoryIids = 3, kDebugAnnotations = 4, kType = 9, kNameIid = 10, kTrackUuid = 11,
                kDoubleCounterValue = 44, kFlowIds = 47, kTerminatingFlowIds = 48;
constexpr int32_t kSliceBegin = 1, kSliceEnd = 2, kInstant = 3, kCounter = 4;
}  // namespace track_event
namespace annotation {
constexpr Field kNameIid = 1, kBool = 2, kInt = 4, kDouble = 5, kString = 6, kStringIid = 17;
}  // namespace annotation
namespace interned {
constexpr Field kCategories = 1, kEventNames = 2, kAnnotationNames = 3, kAnnotationStrings = 29;
constexpr Field kIid = 1, kText = 2;
}  // namespace interned

constexpr size_t kFlushBytes = size_t{1} << 20;
// Past this, arguments' values are written in place, so that unique ones cannot fill our memory.
constexpr size_t kMaxInternedBytes = size_t{32} << 20;

std::optional<int32_t> PositiveId(const std::string& text) {
  int32_t id = 0;
  return absl::SimpleAtoi(text, &id) && id > 0 ? std::optional(id) : std::nullopt;
}

class Exporter final : public TimelineVisitor {
 public:
  explicit Exporter(const ByteSink& sink) : sink_(sink) {}

  absl::Status Run(std::span<store::Trace> traces, const Progress& progress) {
    // Perfetto drops what comes before 0.
    for (const store::Trace& trace : traces) shift_ = std::max(shift_, -trace.info().start);
    WritePacket(
        [](Message& out) { out.add_uint32(packet::kSequenceFlags, packet::kStateCleared); });
    RETURN_IF_ERROR(WalkTimeline(traces, *this, progress));
    return sink_(out_);
  }

  void BeginRow(const TimelineRow& row) override {
    row_ = &row;
    lanes_.clear();
    const auto [known, is_new] = processes_.try_emplace(row.pid);
    if (is_new) known->second = AddProcess(row);
    process_ = known->second;
  }

  absl::Status Begin(const Slice& slice) override {
    const model::Event& event = slice.event;
    const std::string& name = slice.trace.strings()[event.name];
    if (event.kind == model::EventKind::kCounter) {
      WriteCounter(name, descriptor::kNoUnit, event.start, std::bit_cast<double>(event.value));
    } else if (slice.extras.Named("ph").text() == "C") {
      WriteSeries(name, slice);
    } else {
      WriteSlice(name, slice);
    }
    if (event.kind == model::EventKind::kMemory) {
      WriteCounter("memory on " + analysis::DeviceOfMemory(slice.args.coded()), descriptor::kBytes,
                   event.start, static_cast<double>(event.allocated()));
    }
    if (out_.size() < kFlushBytes) return absl::OkStatus();
    RETURN_IF_ERROR(sink_(out_));
    out_.clear();
    return absl::OkStatus();
  }

  void End(uint32_t lane, int64_t time) override {
    WriteEvent(track_event::kSliceEnd, lanes_[lane], time, [](Message&) {});
  }

 private:
  template <typename Fill>
  void WritePacket(Fill fill) {
    Message trace(out_);
    Message out(trace, kTracePacket);
    out.add_uint32(packet::kSequenceId, 1);
    fill(out);
  }

  template <typename Fill>
  uint64_t AddTrack(uint64_t parent, Fill fill) {
    WritePacket([&](Message& out) {
      Message track(out, packet::kTrackDescriptor);
      track.add_uint64(descriptor::kUuid, ++last_uuid_);
      if (parent != 0) track.add_uint64(descriptor::kParentUuid, parent);
      fill(track);
    });
    return last_uuid_;
  }

  uint64_t AddProcess(const TimelineRow& row) {
    return AddTrack(0, [&](Message& track) {
      const std::optional<int32_t> pid = row.is_host ? PositiveId(row.pid) : std::nullopt;
      if (!pid) {
        return track.add_string(descriptor::kName,
                                row.process_name.empty() ? row.pid : row.process_name);
      }
      Message process(track, descriptor::kProcess);
      process.add_int32(descriptor::kPid, *pid);
      if (!row.process_name.empty()) process.add_string(descriptor::kProcessName, row.process_name);
    });
  }

  uint64_t AddLane() {
    return AddTrack(process_, [&](Message& track) {
      const std::optional<int32_t> pid = PositiveId(row_->pid);
      const std::optional<int32_t> tid = PositiveId(row_->tid);
      if (!lanes_.empty() || !row_->is_host || !pid || !tid) {
        return track.add_string(descriptor::kName, row_->name.empty() ? row_->tid : row_->name);
      }
      Message thread(track, descriptor::kThread);
      thread.add_int32(descriptor::kPid, *pid);
      thread.add_int32(descriptor::kTid, *tid);
      if (!row_->name.empty()) thread.add_string(descriptor::kThreadName, row_->name);
    });
  }

  uint64_t Intern(Field table, std::string_view text) {
    auto& known = interned_[table];
    const auto [entry, is_new] =
        known.try_emplace(absl::string_view(text.data(), text.size()), known.size() + 1);
    if (is_new) {
      interned_bytes_ += text.size() + sizeof(*entry);
      Message data(newly_interned_);
      Message item(data, table);
      item.add_uint64(interned::kIid, entry->second);
      item.add_string(interned::kText, text.data(), text.size());
    }
    return entry->second;
  }

  template <typename Fill>
  void WriteEvent(int32_t type, uint64_t track, int64_t time, Fill fill) {
    WritePacket([&](Message& out) {
      out.add_uint64(packet::kTimestamp, time + shift_);
      out.add_uint32(packet::kSequenceFlags, packet::kNeedsState);
      {
        Message event(out, packet::kTrackEvent);
        event.add_enum(track_event::kType, type);
        event.add_uint64(track_event::kTrackUuid, track);
        fill(event);
      }
      if (!newly_interned_.empty()) out.add_message(packet::kInternedData, newly_interned_);
      newly_interned_.clear();
    });
  }

  void WriteAnnotation(Message& event, const model::Member& arg) {
    const std::optional<std::string_view> name = model::SpellingOf(arg);
    if (!name) return;
    Message out(event, track_event::kDebugAnnotations);
    out.add_uint64(annotation::kNameIid, Intern(interned::kAnnotationNames, *name));
    const model::Value& value = arg.value;
    if (const auto is_true = value.boolean()) return out.add_bool(annotation::kBool, *is_true);
    const bool is_text = value.type() == model::Type::kText;
    if (const auto real = is_text ? std::nullopt : value.real()) {
      // Digits such as "2.000000" are a real whose writer gives all of them six places.
      const auto whole = value.digits().empty() ? value.integer() : std::nullopt;
      return whole ? out.add_int64(annotation::kInt, *whole)
                   : out.add_double(annotation::kDouble, *real);
    }
    const std::string text = is_text ? std::string(value.text()) : model::JsonOf(arg);
    if (interned_bytes_ > kMaxInternedBytes) return out.add_string(annotation::kString, text);
    out.add_uint64(annotation::kStringIid, Intern(interned::kAnnotationStrings, text));
  }

  void WriteSlice(const std::string& name, const Slice& slice) {
    while (lanes_.size() <= slice.lane) lanes_.push_back(AddLane());
    const int32_t type = slice.is_instant ? track_event::kInstant : track_event::kSliceBegin;
    WriteEvent(type, lanes_[slice.lane], slice.event.start, [&](Message& event) {
      event.add_uint64(track_event::kNameIid, Intern(interned::kEventNames, name));
      if (!slice.category.empty()) {
        event.add_uint64(track_event::kCategoryIids, Intern(interned::kCategories, slice.category));
      }
      for (const model::Args members : {slice.args, slice.extras}) {
        for (const model::Member& member : members) WriteAnnotation(event, member);
      }
      for (const Arrow& arrow : slice.arrows_out) {
        if (arrow.is_drawn) event.add_fixed64(track_event::kFlowIds, arrow.id);
      }
      if (slice.arrow_in != nullptr) {
        event.add_fixed64(track_event::kTerminatingFlowIds, slice.arrow_in->id);
      }
    });
  }

  void WriteCounter(const std::string& name, int32_t unit, int64_t time, double value) {
    const auto [known, is_new] = counters_.try_emplace({process_, name});
    if (is_new) {
      known->second = AddTrack(process_, [&](Message& track) {
        track.add_string(descriptor::kName, name);
        Message(track, descriptor::kCounter).add_enum(descriptor::kCounterUnit, unit);
      });
    }
    WriteEvent(track_event::kCounter, known->second, time,
               [&](Message& event) { event.add_double(track_event::kDoubleCounterValue, value); });
  }

  // In a Chrome trace, each argument of a counter is a series.
  void WriteSeries(const std::string& name, const Slice& slice) {
    for (const model::Member& series : slice.args) {
      const std::optional<std::string_view> key = model::SpellingOf(series);
      const std::optional<double> value = series.value.real();
      if (!key || !value) continue;
      WriteCounter((name + ' ').append(*key), descriptor::kNoUnit, slice.event.start, *value);
    }
  }

  const ByteSink& sink_;
  std::string out_;
  int64_t shift_ = 0;
  uint64_t last_uuid_ = 0;
  std::map<std::string, uint64_t> processes_;
  std::map<std::pair<uint64_t, std::string>, uint64_t> counters_;
  std::map<Field, absl::flat_hash_map<std::string, uint64_t>> interned_;
  size_t interned_bytes_ = 0;
  std::string newly_interned_;

  const TimelineRow* row_ = nullptr;
  uint64_t process_ = 0;
  std::vector<uint64_t> lanes_;
};

}  // namespace

absl::Status Export(std::span<store::Trace> traces, const ByteSink& sink,
                    const ExportOptions& options) {
  return Exporter(sink).Run(traces, options.progress);
}

}  // namespace tracerd::exporter::perfetto
