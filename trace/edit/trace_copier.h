// Copies chosen processes and events into a new trace, with only the names that they use.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "trace/correlate/correlator.h"
#include "trace/edit/redactor.h"
#include "trace/edit/selection.h"
#include "trace/store/track_writer.h"

namespace tracerd {

struct TimeWindow {
  int64_t from = -kMaxTime;
  int64_t to = kMaxTime;

  bool Holds(int64_t time) const { return from <= time && time < to; }
  bool Overlaps(const Event& event) const {
    return Holds(event.start) || (event.start < from && event.end > from);
  }
};

class TraceCopier {
 public:
  // `redactor` may be null.
  TraceCopier(Trace& from, const Selection& selection, const Redactor* redactor,
              TraceBuilder& builder, TraceWriter& writer);

  absl::Status CopyProcess(uint32_t process, TimeWindow window);

 private:
  absl::Status CopyThread(uint32_t track, TrackWriter& out);
  absl::Status CopyUnordered(uint32_t track, TrackWriter& out);
  absl::Status Copy(Event event, std::string_view args, TrackWriter& out);
  bool IsWanted(EventKind kind) const;
  Event Clip(Event event) const;

  std::string Text(const std::string& text) const;
  StringId CopyString(StringId id);
  FrameId CopyStack(FrameId id);
  ModuleId CopyModule(ModuleId id);

  Trace& from_;
  const Selection& selection_;
  const Redactor* redactor_;
  TraceBuilder& builder_;
  TraceWriter& writer_;
  Correlator correlator_;
  TimeWindow window_;
  // By their ids in `from_`; 0 until copied.
  std::vector<StringId> strings_;
  std::vector<FrameId> frames_;
  std::vector<ModuleId> modules_;
};

}  // namespace tracerd
