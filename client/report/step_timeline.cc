// One step of one process: its threads' ops and spans, its streams' work, and where each kernel
// was launched.
#include <algorithm>

#include "client/report/views.h"
#include "trace/explain/wording.h"
#include "trace/job/reader.h"
#include "trace/job/segments.h"
#include "trace/job/updates.h"

namespace tracerd::report {
namespace {

class StepTimeline {
 public:
  StepTimeline(const explain::CriticalPath& path, size_t limit)
      : path_(path),
        reader_(*path.profile->reader),
        trace_(reader_.trace()),
        window_{path.step->start, std::max(path.step->end, path.extent.end)},
        limit_(limit) {}

  void Write(JsonWriter& json) {
    for (const size_t block : reader_.trace().BlocksOf(path_.profile->process)) Read(block);
    KeepLongest();
    std::sort(slices_.begin(), slices_.end(), [](const Slice& a, const Slice& b) {
      return std::tie(a.event.start, b.event.end, a.event.id) <
             std::tie(b.event.start, a.event.end, b.event.id);
    });
    RowOf(path_.profile->tid);
    json.Key("length").Time(window_.length()).Key("left_out").Add(seen_ - slices_.size());
    json.Key("slices").Array([&] {
      for (const Slice& slice : slices_) json.Array([&] { WriteSlice(json, slice); });
    });
    // [row, start, length] each.
    json.Key("path").Array([&] {
      for (const auto& leg : std::span(path_.legs).first(std::min(path_.legs.size(), limit_))) {
        json.Array([&] {
          json.Add(leg.track ? RowOf(*leg.track) : 0);
          json.Time(leg.start - window_.start).Time(leg.length());
        });
      }
    });
    json.Key("rows").Values(row_names_);
  }

 private:
  struct Slice {
    model::Event event;
    uint32_t track;
    model::Link link;
  };

  void Read(size_t index) {
    const model::BlockInfo& info = trace_.blocks()[index];
    const model::Track& track = reader_.trace().TrackOf(index);
    const bool is_stream = track.kind == model::TrackKind::kStream;
    const bool is_pause = model::RoleOfTrack(track) == model::Role::kGarbageCollection;
    if (!is_stream && !is_pause && track.kind != model::TrackKind::kThread) return;
    if (info.to < window_.start || info.from > window_.end) return;
    const model::EventBlock block = trace_.ReadEvents(index);
    const std::vector<model::Link> links =
        is_stream ? reader_.LinksOf(index, block) : std::vector<model::Link>();
    for (size_t i = 0; i < block.events.size(); ++i) {
      const model::Event& event = block.events[i];
      // A span that goes on is in the next block too, unless that one is past the window.
      const bool is_repeated = event.Has(model::Event::kContinues) && info.to <= window_.end;
      const bool is_shown = is_pause || model::IsHostSpan(event.kind) ||
                            model::IsDeviceWork(event.kind) ||
                            event.kind == model::EventKind::kModule;
      if (!is_shown || is_repeated || event.end <= window_.start || event.start >= window_.end)
        continue;
      slices_.push_back({event, block.track, is_stream ? links[i] : model::Link{}});
      ++seen_;
    }
    if (slices_.size() > 4 * limit_) KeepLongest();
  }

  // Kernels are short, and are what the GPU's rows are for, so they count tenfold.
  void KeepLongest() {
    if (slices_.size() <= limit_) return;
    const auto weight = [](const Slice& slice) {
      return (slice.event.end - slice.event.start) /
             (model::IsDeviceWork(slice.event.kind) ? 1 : 10);
    };
    std::nth_element(slices_.begin(), slices_.begin() + static_cast<ptrdiff_t>(limit_),
                     slices_.end(),
                     [&](const Slice& a, const Slice& b) { return weight(a) > weight(b); });
    slices_.resize(limit_);
  }

  size_t RowNamed(const std::string& name) {
    const auto [row, is_new] = rows_.try_emplace(name, row_names_.size());
    if (is_new) row_names_.push_back(name);
    return row->second;
  }
  size_t RowOf(const std::string& tid) { return RowNamed("thread " + tid); }
  size_t RowOf(uint32_t index) {
    const model::Track& track = trace_.tracks()[index];
    return track.kind == model::TrackKind::kStream
               ? RowNamed(fmt::format("GPU {} stream {}", track.pid, track.tid))
               : RowOf(track.tid);
  }

  std::string_view SortOf(const model::Event& event, const model::Link& link) const {
    using enum model::Role;
    const model::Meaning meaning = trace_.MeaningOf(event);
    job::Phase phase = job::Phase::kOther;
    if (meaning.Is(kCollective, kCollectiveCall, kCollectiveWait)) {
      phase = job::Phase::kCommunication;
    } else if (event.kind == model::EventKind::kKernel) {
      phase = job::PhaseOfWork(*path_.profile, event, link);
    } else if (meaning.Is(kLoaderWait, kOptimizer, kZeroGrad)) {
      phase = meaning.role == kLoaderWait ? job::Phase::kData : job::Phase::kOptimizer;
    } else if (event.kind == model::EventKind::kOp) {
      phase = job::IsBackward(event, meaning.role) ? job::Phase::kBackward : job::Phase::kForward;
    }
    return job::kPhaseNames[static_cast<size_t>(phase)];
  }

  // [row, start, length, name, sort, place], and for device work [launch row, launch time, op].
  void WriteSlice(JsonWriter& json, const Slice& slice) {
    const auto& [event, track, link] = slice;
    const bool is_work = model::IsDeviceWork(event.kind);
    const model::Event origin =
        is_work ? model::Event{.link = link.forward, .stack = link.stack} : event;
    const bool has_line = event.kind != model::EventKind::kModule;
    const int64_t start = std::max(event.start, window_.start);
    json.Add(event.Has(model::Event::kAsync) ? RowNamed("asynchronous") : RowOf(track));
    json.Time(start - window_.start).Time(std::min(event.end, window_.end) - start);
    json.Add(reader_.NameOf(event.name)).Add(SortOf(event, link));
    json.Add(job::ShortPlace(
        reader_.PlaceOf(has_line ? reader_.LineOf(path_.profile->process, origin) : 0)));
    if (!link.Has(model::Link::kHasLaunch)) return;
    json.Add(RowOf(link.launch_track)).Time(link.launch_start - window_.start);
    json.Add(reader_.NameOf(link.op_name));
  }

  const explain::CriticalPath& path_;
  job::Reader& reader_;
  store::Trace& trace_;
  job::Interval window_;
  size_t limit_;
  std::vector<Slice> slices_;
  uint64_t seen_ = 0;
  std::map<std::string, size_t> rows_;
  std::vector<std::string> row_names_;
};

}  // namespace

void AddTimeline(JsonWriter& json, const explain::CriticalPath& path, size_t limit) {
  json.Object([&] { StepTimeline(path, limit).Write(json); });
}

}  // namespace tracerd::report
