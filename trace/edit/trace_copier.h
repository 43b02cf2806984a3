// Copies chosen processes and events into a new trace, with only the names that they use.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "trace/correlate/correlator.h"
#include "trace/edit/redactor.h"
#include "trace/edit/selection.h"
#include "trace/store/track_writer.h"

namespace tracerd::edit {

struct TimeWindow {
  int64_t from = -model::kMaxTime;
  int64_t to = model::kMaxTime;

  bool Holds(int64_t time) const { return from <= time && time < to; }
  bool Overlaps(const model::Event& event) const {
    return Holds(event.start) || (event.start < from && event.end > from);
  }
};

class TraceCopier {
 public:
  // `redactor` may be null.
  TraceCopier(store::Trace& from, const Selection& selection, const Redactor* redactor,
              model::TraceBuilder& builder, store::TraceWriter& writer);

  absl::Status CopyProcess(uint32_t process, TimeWindow window);
  // Adds one track's events to `out`, which may hold earlier ones.
  absl::Status CopyTrack(uint32_t track, store::TrackWriter& out);

 private:
  absl::Status CopyThread(uint32_t track, store::TrackWriter& out);
  absl::Status CopyUnordered(uint32_t track, store::TrackWriter& out);
  absl::Status Copy(model::Event event, std::string_view args, store::TrackWriter& out);
  bool IsWanted(model::EventKind kind) const;
  model::Event Clip(model::Event event) const;

  std::string Text(const std::string& text) const;
  model::StringId CopyString(model::StringId id);
  model::FrameId CopyStack(model::FrameId id);
  model::ModuleId CopyModule(model::ModuleId id);

  store::Trace& from_;
  const Selection& selection_;
  const Redactor* redactor_;
  model::TraceBuilder& builder_;
  store::TraceWriter& writer_;
  correlate::Correlator correlator_;
  TimeWindow window_;
  std::vector<std::vector<uint32_t>> tracks_;  // of each process
  std::vector<std::vector<size_t>> blocks_;    // of each track
  // By their ids in `from_`; 0 until copied.
  std::vector<model::StringId> strings_;
  std::vector<model::FrameId> frames_;
  std::vector<model::ModuleId> modules_;
};

}  // namespace tracerd::edit
