#include "trace/job/reader.h"

#include <algorithm>
#include <set>

#include "trace/model/args_json.h"
#include "trace/model/code_roles.h"

namespace tracerd::job {
namespace {

// Top-level keys of torch.profiler's files.
constexpr const char* kHostKey = "host_name";
constexpr const char* kDevicesKey = "deviceProperties";

}  // namespace

Reader::Reader(store::Trace& trace)
    : trace_(trace),
      correlator_(trace),
      origins_(trace, correlator_),
      stacks_(trace),
      entries_(trace.frames().size()),
      marks_(trace.processes().size()) {
  for (model::FrameId id = 1; id < entries_.size(); ++id) {
    const model::FrameId caller = trace.frames()[id].caller;
    entries_[id] = entries_[caller];
    if (entries_[id] == 0 && stacks_[id].Has(model::CodeRole::kModuleCall))
      entries_[id] = LineOf(caller);
  }
}

std::shared_ptr<const analysis::SampledThreads> Reader::SamplesOf(uint32_t process) {
  if (!samples_ || sampled_process_ != process)
    samples_ = std::make_shared<analysis::SampledThreads>(analysis::ReadSamples(trace_, process));
  sampled_process_ = process;
  return samples_;
}

std::vector<size_t> Reader::BlocksAround(uint32_t process, const std::string& tid) {
  const auto [known, is_new] = by_thread_.try_emplace(process);
  BlocksByThread& index = known->second;
  for (const size_t block : is_new ? trace_.BlocksOf(process) : std::span<const size_t>()) {
    const model::Track& track = trace_.TrackOf(block);
    const model::Role role = model::RoleOfTrack(track);
    const bool may_pause = role == model::Role::kGarbageCollection ||
                           role == model::Role::kProfiler || marks(process).has_gc_spans;
    (may_pause ? index.pauses : index.own[track.tid]).push_back(block);
  }
  std::vector<size_t> blocks;
  std::ranges::merge(index.own[tid], index.pauses, std::back_inserter(blocks));
  return blocks;
}

Place Reader::PlaceOf(model::FrameId line) const {
  const model::Frame& frame = trace_.frames()[line];
  return {trace_.strings()[frame.file], trace_.strings()[frame.function], frame.line};
}

std::vector<Place> Reader::OwnCallersOf(const Place& place) const {
  if (!model::IsInstalledFile(place.file)) return {};
  const std::vector<model::Frame>& frames = trace_.frames();
  std::set<model::FrameId> callers;
  for (model::FrameId id = 1; id < frames.size(); ++id) {
    if (stacks_[id].own != 0 && frames[id].line == place.line &&
        trace_.strings()[frames[id].file] == place.file) {
      callers.insert(LineOf(stacks_[id].own));
    }
  }
  std::vector<Place> places;
  places.reserve(callers.size());
  for (const model::FrameId caller : callers) places.push_back(PlaceOf(caller));
  return places;
}

std::string_view Reader::NameOf(model::StringId name) const {
  return model::PlainName(trace_.strings()[name]);
}

std::string Reader::HostOf(uint32_t process) const {
  const auto stated = trace_.info().imported_keys.find(kHostKey);
  return stated != trace_.info().imported_keys.end()
             ? std::string(model::ParsedJson(stated->second).value().text())
             : trace_.HostOf(trace_.processes()[process]);
}

std::string Reader::GpuModelOf(uint32_t process) const {
  const auto devices = trace_.info().imported_keys.find(kDevicesKey);
  if (devices == trace_.info().imported_keys.end()) return trace_.processes()[process].gpu_model;
  return std::string(model::ParsedJson(devices->second).value()[0].members().Named("name").text());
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
