#include "trace/job/updates.h"

#include <algorithm>

namespace tracerd::job {
namespace {

// For a trace without sequence numbers. A pass that is split is still found.
constexpr int64_t kLongestGapInAPass = 1'000'000;

// `next` starts no earlier than the last of `intervals`.
void Join(std::vector<Interval>& intervals, Interval next, int64_t gap) {
  if (intervals.empty() || next.start - intervals.back().end > gap)
    return intervals.push_back(next);
  intervals.back().end = std::max(intervals.back().end, next.end);
}

// A closure ends with a backward pass. The first begins with the step, and a later one with the
// first op that has gradients enabled, which an optimizer's own ops have not.
void AddOwnWork(Interval step, const std::vector<Interval>& passes,
                const std::vector<int64_t>& forward_starts, std::vector<Interval>& out) {
  auto pass = std::ranges::lower_bound(passes, step.start, {}, &Interval::start);
  int64_t from = step.start;
  for (bool is_first = true; pass != passes.end() && pass->start < step.end; ++pass) {
    const auto forward = std::ranges::lower_bound(forward_starts, from);
    if (!std::exchange(is_first, false) && forward != forward_starts.end() &&
        *forward < pass->start)
      out.push_back({from, *forward});
    from = std::max(from, pass->end);
  }
  if (from < step.end) out.push_back({from, step.end});
}

}  // namespace

void UpdateFinder::Add(const model::EventBlock& block) {
  Thread& thread = threads_[block.track];
  int64_t op_end = -model::kMaxTime;
  for (const model::Event& event : block.events) {
    if (!model::IsHostSpan(event.kind) || event.Has(model::Event::kAsync)) continue;
    const model::Role role = trace_.MeaningOf(event).role;
    if (role == model::Role::kOptimizer || role == model::Role::kZeroGrad) {
      Join(role == model::Role::kOptimizer ? thread.steps : thread.zero_grads,
           {event.start, event.end}, 0);
      thread.has_left_pass = true;
      continue;
    }
    const bool is_work = event.kind == model::EventKind::kOp || role == model::Role::kBackward;
    if (!is_work || event.start < op_end || role == model::Role::kStep) continue;
    op_end = event.end;
    const bool is_in_step = !thread.steps.empty() && event.start < thread.steps.back().end;
    if (IsBackward(event, role)) {
      // A thread's sequence numbers fall through a pass, and are higher in the next.
      const uint64_t sequence = abi::SequenceNumber(event.link);
      const bool is_next = thread.has_left_pass || sequence > thread.last_sequence;
      Join(thread.backward_passes, {event.start, event.end}, is_next ? 0 : kLongestGapInAPass);
      if (sequence != 0) thread.last_sequence = sequence;
      thread.has_left_pass = thread.is_in_forward = false;
    } else {
      const bool is_forward = is_in_step && event.IsForwardOp();
      if (is_forward && !thread.is_in_forward) thread.forward_starts.push_back(event.start);
      thread.is_in_forward = is_forward;
      thread.has_left_pass = true;
    }
  }
}

std::vector<uint32_t> UpdateFinder::BackwardTracks() const {
  std::vector<uint32_t> tracks;
  for (const auto& [track, thread] : threads_) {
    if (!thread.backward_passes.empty()) tracks.push_back(track);
  }
  return tracks;
}

Updates UpdateFinder::Finish() {
  Updates updates;
  for (auto& [track, thread] : threads_) {
    if (thread.steps.empty() && thread.zero_grads.empty()) continue;
    // On a GPU, autograd's own threads run the pass. A thread with an optimizer is none of those.
    std::vector<Interval> unordered;
    for (const auto& [other, each] : threads_) {
      if (other != track && !each.steps.empty()) continue;
      unordered.insert(unordered.end(), each.backward_passes.begin(), each.backward_passes.end());
    }
    std::ranges::sort(unordered, {}, &Interval::start);
    std::vector<Interval> passes;
    for (const Interval& pass : unordered) Join(passes, pass, 0);

    std::vector<Interval> own = thread.zero_grads;
    for (const Interval& step : thread.steps) AddOwnWork(step, passes, thread.forward_starts, own);
    std::ranges::sort(own, {}, &Interval::start);
    for (const Interval& each : own) Join(updates[trace_.tracks()[track].tid], each, 0);
  }
  return updates;
}

}  // namespace tracerd::job
