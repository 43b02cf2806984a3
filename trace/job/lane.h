#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "trace/analysis/samples.h"
#include "trace/job/cause.h"
#include "trace/store/trace.h"

namespace tracerd::job {

// A stretch of time that has one cause.
struct Segment {
  int64_t start = 0;
  int64_t end = 0;
  int64_t launch = -model::kMaxTime;     // of device work, if it was recorded
  int64_t submitted = -model::kMaxTime;  // when that call had handed the work over
  // Outside ops: the one that stands for this time, if any. `line` is then its line.
  const analysis::Sample* sample = nullptr;
  model::StringId name = 0;
  model::FrameId line = 0;
  uint32_t track = 0;
  Cause cause = Cause::kPython;
  Phase phase = Phase::kOther;
  bool is_call = false;      // it begins an op, and does not resume one
  bool is_replayed = false;  // device work of a CUDA graph

  // Whether it began so long after it was launched that something else must have held it up.
  bool WasHeldUp() const {
    constexpr int64_t kLongestLatency = 1'000'000;
    return submitted != -model::kMaxTime && start - submitted > kLongestLatency;
  }
};

// The segments that some blocks hold, in order of start. Blocks are read when their time has come.
// Where segments overlap, the earlier one hides the later.
class Lane {
 public:
  using Convert = std::function<void(size_t block, std::vector<Segment>& out)>;

  Lane() = default;
  explicit Lane(std::vector<Segment> segments) : segments_(std::move(segments)) { Sort(); }
  Lane(const store::Trace& trace, const std::vector<size_t>& blocks, Convert convert)
      : convert_(std::move(convert)) {
    for (const size_t block : blocks) {
      unread_.push_back({trace.blocks()[block].from, trace.blocks()[block].to, block});
    }
    std::sort(unread_.begin(), unread_.end(),
              [](const Unread& a, const Unread& b) { return a.from > b.from; });
  }

  // Sees every segment, in order, as it is passed. Segments of the `unseen` causes go only there.
  void Watch(std::function<void(const Segment&)> watcher, CauseSet unseen) {
    watcher_ = std::move(watcher);
    unseen_ = unseen;
  }

  // The segment that covers `time`, or else the next, or null. Time must never go back.
  const Segment* Peek(int64_t time) {
    while (true) {
      const bool is_empty = next_ == segments_.size();
      if (!unread_.empty() && (is_empty || unread_.back().from < segments_[next_].start)) {
        Read(time);
      } else if (is_empty) {
        return nullptr;
      } else if (const Segment& segment = segments_[next_];
                 segment.end > std::max(time, segment.start) && !IsIn(segment.cause, unseen_)) {
        return &segment;
      } else {
        if (watcher_) watcher_(segment);
        ++next_;
      }
    }
  }

 private:
  struct Unread {
    int64_t from;
    int64_t to;
    size_t block;
  };

  void Read(int64_t time) {
    const Unread unread = unread_.back();
    unread_.pop_back();
    if (unread.to < time && !watcher_) return;
    segments_.erase(segments_.begin(), segments_.begin() + static_cast<ptrdiff_t>(next_));
    next_ = 0;
    convert_(unread.block, segments_);
    Sort();
  }

  void Sort() {
    const auto by_start = [](const Segment& a, const Segment& b) { return a.start < b.start; };
    if (!std::is_sorted(segments_.begin(), segments_.end(), by_start)) {
      std::stable_sort(segments_.begin(), segments_.end(), by_start);
    }
  }

  Convert convert_;
  std::function<void(const Segment&)> watcher_;
  CauseSet unseen_ = 0;
  std::vector<Unread> unread_;  // the earliest last
  std::vector<Segment> segments_;
  size_t next_ = 0;
};

}  // namespace tracerd::job
