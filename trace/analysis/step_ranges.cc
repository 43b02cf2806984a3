#include "trace/analysis/step_ranges.h"

#include <absl/strings/numbers.h>

#include <algorithm>

namespace tracerd::analysis {

std::vector<StepRange> FindStepRanges(store::Trace& trace, uint32_t process) {
  std::vector<StepRange> ruled;
  std::vector<StepRange> profiled;
  int64_t first = trace.processes()[process].steps_from.value_or(model::kMaxTime);
  for (size_t index = 0; index < trace.blocks().size(); ++index) {
    const model::Track& track = trace.tracks()[trace.blocks()[index].track];
    if (track.process != process || track.kind != model::TrackKind::kThread) continue;
    for (const model::Event& event : trace.ReadEvents(index).events) {
      const std::string& name = trace.strings()[event.name];
      first = std::min(first, event.start);
      int64_t number = 0;
      if (event.kind == model::EventKind::kStep && name == trace.processes()[process].step_rule) {
        ruled.push_back({static_cast<int64_t>(event.value), event.start, event.start});
      } else if (model::IsHostSpan(event.kind) && !event.Has(model::Event::kContinues) &&
                 name.starts_with(kProfilerStepPrefix) &&
                 absl::SimpleAtoi(name.substr(kProfilerStepPrefix.size()), &number)) {
        profiled.push_back({number, event.start, event.end});
      }
    }
  }
  std::vector<StepRange>& steps = ruled.empty() ? profiled : ruled;
  std::sort(steps.begin(), steps.end(),
            [](const StepRange& a, const StepRange& b) { return a.start < b.start; });
  for (StepRange& step : ruled) step.start = std::exchange(first, step.end);
  return std::move(steps);
}

std::optional<int64_t> StepAt(std::span<const StepRange> steps, int64_t time) {
  const auto after = std::partition_point(
      steps.begin(), steps.end(), [&](const StepRange& step) { return step.start <= time; });
  if (after == steps.begin() || time >= std::prev(after)->end) return std::nullopt;
  return std::prev(after)->number;
}

}  // namespace tracerd::analysis
