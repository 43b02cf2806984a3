#include "trace/analysis/idle_time.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <set>

#include "trace/analysis/activity.h"

namespace tracerd::analysis {
namespace {

using model::Interval;

// A shorter gap may only be two samples that were missed.
constexpr int64_t kShortestIdleTime = 25'000'000;

Activity ActivityOf(const store::Trace& trace, model::FrameId stack) {
  std::vector<const model::Frame*> frames;
  for (; stack != 0; stack = trace.frames()[stack].caller) {
    if (trace.frames()[stack].line != 0) frames.push_back(&trace.frames()[stack]);  // not native
  }
  std::ranges::reverse(frames);
  Activity activity;
  for (const model::Frame* frame : frames) {
    activity.AddFrame(trace.strings()[frame->file], trace.strings()[frame->function],
                      frame->role != model::FrameRole::kUser);
  }
  return activity;
}

class BusyTime {
 public:
  BusyTime(store::Trace& trace, uint32_t process) : trace_(trace), process_(process) {}

  // In order, and at least kShortestIdleTime apart. Empty unless the process is a sampled server.
  std::vector<Interval> Find() {
    if (!IsServer()) return {};
    std::set<std::string> stepping;
    ForEachEvent(model::TrackKind::kThread,
                 [&](const model::Track& track, const model::Event& event) {
                   if (event.kind == model::EventKind::kStep) stepping.insert(track.tid);
                   if (event.kind == model::EventKind::kStep || model::IsHostSpan(event.kind))
                     Add({event.start, event.end});
                 });
    ForEachEvent(model::TrackKind::kSamples,
                 [&](const model::Track& track, const model::Event& sample) {
                   if (stepping.contains(track.tid) && !WaitIn(sample).WaitsForWork())
                     Add({sample.start, sample.end});
                 });
    std::vector<Interval> unordered = std::exchange(busy_, {});
    std::ranges::sort(unordered, {}, &Interval::start);
    for (const Interval& each : unordered) Add(each);
    return std::move(busy_);
  }

 private:
  template <typename Visit>
  void ForEachEvent(model::TrackKind kind, Visit visit) {
    for (const size_t block : trace_.BlocksOf(process_)) {
      const model::Track& track = trace_.TrackOf(block);
      if (track.kind != kind) continue;
      for (const model::Event& event : trace_.ReadEvents(block).events) visit(track, event);
    }
  }

  bool IsServer() {
    bool listens = false;
    ForEachEvent(model::TrackKind::kSamples,
                 [&](const model::Track& /*track*/, const model::Event& sample) {
                   listens |= WaitIn(sample).WaitsForRequests();
                 });
    return listens;
  }

  Activity WaitIn(const model::Event& sample) {
    if (trace_.MeaningOf(sample).role != model::Role::kBlocked) return {};
    const auto [known, is_new] = waits_.try_emplace(sample.stack);
    if (is_new) known->second = ActivityOf(trace_, sample.stack);
    return known->second;
  }

  void Add(Interval next) {
    const bool joins_last = !busy_.empty() && next.start >= busy_.back().start &&
                            next.start - busy_.back().end < kShortestIdleTime;
    if (joins_last) {
      busy_.back().end = std::max(busy_.back().end, next.end);
    } else {
      busy_.push_back(next);
    }
  }

  store::Trace& trace_;
  uint32_t process_;
  absl::flat_hash_map<model::FrameId, Activity> waits_;
  std::vector<Interval> busy_;
};

}  // namespace

void LeaveOutIdleTime(store::Trace& trace, uint32_t process, Steps& steps) {
  const std::vector<Interval> busy = BusyTime(trace, process).Find();
  size_t after = 1;  // the stretch that follows the gap
  for (size_t index = 1; index < steps.ranges.size(); ++index) {
    StepRange& step = steps.ranges[index];
    while (after < busy.size() && busy[after - 1].end < step.start) ++after;
    if (after >= busy.size() || busy[after].start > step.end) continue;
    // What follows a module call still belongs to its request.
    const int64_t idle_from = steps.ranges[index - 1].end = busy[after - 1].end;
    while (after < busy.size() && busy[after].start <= step.end) step.start = busy[after++].start;
    steps.idle_time += step.start - idle_from;
  }
}

}  // namespace tracerd::analysis
