#include "trace/model/coverage.h"

#include <algorithm>

namespace tracerd::model {

bool IsRecording(const Process& process, const std::string& source) {
  const auto found = process.coverage.find(source);
  return found != process.coverage.end() && !found->second.empty() &&
         found->second.back().end == kStillRecording;
}

void BeginCoverage(Process& process, const std::string& source, int64_t time) {
  std::vector<Interval>& intervals = process.coverage[source];
  if (intervals.empty() ||
      (time > intervals.back().end && intervals.size() < kMaxCoverageIntervals)) {
    intervals.push_back({time, kStillRecording});
  }
  intervals.back().end = kStillRecording;
}

void EndCoverage(Process& process, const std::string& source, int64_t time) {
  if (!IsRecording(process, source)) return;
  std::vector<Interval>& intervals = process.coverage[source];
  intervals.back().end = time;
  if (time <= intervals.back().start) intervals.pop_back();
}

void ClipIntervals(std::vector<Interval>& intervals, Interval window) {
  for (Interval& each : intervals)
    each = {std::max(each.start, window.start), std::min(each.end, window.end)};
  std::erase_if(intervals, [](const Interval& each) { return each.start >= each.end; });
}

void ClipCoverage(Process& process, Interval window) {
  for (auto& [source, intervals] : process.coverage) ClipIntervals(intervals, window);
}

}  // namespace tracerd::model
