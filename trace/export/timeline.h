// Lays traces out as a viewer needs them: rows of events in order of time, split into lanes within
// which they nest, with arrows between them. Memory does not grow with the number of events.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/progress.h"
#include "trace/model/args.h"
#include "trace/store/trace.h"

namespace tracerd::exporter {

// All that lies on one pid and tid, such as a thread's ops, Python calls and CUDA calls.
struct TimelineRow {
  std::string pid;
  std::string tid;
  std::string process_name;
  std::string name;
  bool is_host = false;  // `pid` is a process's, and not a device's or a made-up one
};

struct Arrow {
  uint64_t id = 0;  // unique in the timeline
  // From a launch call to its work, or else from a forward op to its backward op.
  bool is_launch = false;
  // Where a launch begins, the work at its end.
  model::EventKind work_kind = model::EventKind::kOther;
  model::StringId work_name = 0;
  int64_t work_time = 0;
  // Clocks can put work before its launch. Viewers refuse such an arrow, so it has no end.
  bool is_drawn = true;
};

struct Slice {
  const store::Trace& trace;
  const model::Track& track;
  const model::Event& event;
  std::string_view category;
  model::Args args;    // as torch.profiler would give them
  model::Args extras;  // see Key::kExtras
  bool is_instant = false;
  // Above 0 if it is asynchronous, or partly overlaps an earlier event of the row.
  uint32_t lane = 0;
  std::span<const Arrow> arrows_out;
  const Arrow* arrow_in = nullptr;
  bool has_launch = false;
};

class TimelineVisitor {
 public:
  virtual ~TimelineVisitor() = default;

  // If not, slices have no `args`, which is quicker.
  virtual bool WantsArgs() const { return true; }
  // Rows of hosts come first.
  virtual void BeginRow(const TimelineRow& row) = 0;
  virtual absl::Status Begin(const Slice& slice) = 0;
  // The lane's innermost slice, which is not an instant, has ended.
  virtual void End(uint32_t /*lane*/, int64_t /*time*/) {}
};

absl::Status WalkTimeline(std::span<store::Trace> traces, TimelineVisitor& visitor,
                          const Progress& progress);

}  // namespace tracerd::exporter
