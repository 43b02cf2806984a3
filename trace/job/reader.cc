#include "trace/job/reader.h"

#include <algorithm>
#include <set>

#include "trace/model/code_roles.h"
#include "trace/model/origin_text.h"

namespace tracerd::job {

Reader::Reader(store::Trace& trace)
    : trace_(trace),
      correlator_(trace),
      origins_(trace, correlator_),
      lines_(model::NearestFrames(trace.frames(), model::FrameRole::kUser)),
      entries_(trace.frames().size()),
      marks_(trace.processes().size()) {
  absl::flat_hash_map<std::pair<model::StringId, uint32_t>, model::FrameId> first_by_line;
  for (model::FrameId& line : lines_) {
    const model::Frame& frame = trace.frames()[line];
    if (line != 0) line = first_by_line.try_emplace({frame.file, frame.line}, line).first->second;
  }
  for (model::FrameId id = 1; id < entries_.size(); ++id) {
    const model::Frame& frame = trace.frames()[id];
    entries_[id] = entries_[frame.caller];
    if (entries_[id] == 0 &&
        model::RoleOfCode(trace.strings()[frame.file], trace.strings()[frame.function]) ==
            model::CodeRole::kModuleCall) {
      entries_[id] = lines_[frame.caller];
    }
  }
}

Place Reader::PlaceOf(model::FrameId line) const {
  const model::Frame& frame = trace_.frames()[line];
  return {trace_.strings()[frame.file], trace_.strings()[frame.function], frame.line};
}

std::vector<Place> Reader::OwnCallersOf(const Place& place) const {
  if (!model::IsInstalledFile(place.file)) return {};
  const std::vector<model::Frame>& frames = trace_.frames();
  std::vector<model::FrameId> nearest(frames.size());
  std::set<model::FrameId> callers;
  for (model::FrameId id = 1; id < frames.size(); ++id) {
    const std::string& file = trace_.strings()[frames[id].file];
    const bool is_own = frames[id].role == model::FrameRole::kUser && !model::IsInstalledFile(file);
    nearest[id] = is_own ? lines_[id] : nearest[frames[id].caller];
    if (nearest[id] != 0 && frames[id].line == place.line && file == place.file)
      callers.insert(nearest[id]);
  }
  std::vector<Place> places;
  places.reserve(callers.size());
  for (const model::FrameId caller : callers) places.push_back(PlaceOf(caller));
  return places;
}

std::string_view Reader::NameOf(model::StringId name) const {
  return model::PlainName(trace_.strings()[name]);
}

std::vector<model::Interval> Reader::DeviceCoverage(uint32_t process) const {
  std::vector<model::Interval> coverage = trace_.CoverageOf(process, "kernels");
  return coverage.empty() ? trace_.CoverageOf(process, "gpu") : coverage;
}

bool Reader::HasLaunches(uint32_t process) const {
  return !trace_.CoverageOf(process, "gpu").empty() ||
         trace_.CoverageOf(process, "kernels").empty();
}

std::vector<model::Link> Reader::LinksOf(size_t index, const model::EventBlock& block) {
  std::vector<model::Link> links = trace_.ReadLinks(index);
  correlator_.Complete(block, links);
  return links;
}

}  // namespace tracerd::job
