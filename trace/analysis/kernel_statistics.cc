#include "trace/analysis/kernel_statistics.h"

#include "trace/analysis/intervals.h"

namespace tracerd::analysis {

using model::Key;

KernelRuns KernelRuns::Of(const model::Event& statistic, model::Args args) {
  const auto number = [&](Key key) {
    return std::clamp<int64_t>(args[key].integer().value_or(0), 0, model::kMaxTime);
  };
  return {statistic.start, number(Key::kRuns), number(Key::kTotalTime), number(Key::kShortestTime),
          number(Key::kLongestTime)};
}

std::string KernelRuns::ToArgs() const {
  model::ArgsBuilder args;
  args.Add(Key::kRuns, runs).Add(Key::kTotalTime, total);
  return args.Add(Key::kShortestTime, shortest).Add(Key::kLongestTime, longest).Take();
}

KernelStatistics FindKernelStatistics(store::Trace& trace, uint32_t process,
                                      std::span<const model::Interval> intervals) {
  KernelStatistics statistics;
  for (const size_t index : trace.BlocksOf(process)) {
    const model::Track& track = trace.TrackOf(index);
    const bool is_reduced = model::RoleOfTrack(track) == model::Role::kKernelStatistics;
    if (!is_reduced && track.kind != model::TrackKind::kStream) continue;
    const model::EventBlock block = trace.ReadEvents(index);
    for (const model::Event& event : block.events) {
      const model::Interval* interval = IntervalAt(intervals, event.start);
      statistics[{interval != nullptr ? interval - intervals.data() : -1, event.name}].Add(
          is_reduced ? KernelRuns::Of(event, model::Args(block.args[event.args]))
                     : KernelRuns::Of(event));
    }
  }
  return statistics;
}

}  // namespace tracerd::analysis
