#include "daemon/flight/history.h"

#include <algorithm>

#include "probes/sample_writer.h"
#include "trace/model/coverage.h"
#include "trace/model/roles.h"

namespace tracerd::flight {
namespace {

// The samples get this part of the memory, so that neither kind can push the other out.
constexpr uint64_t kSampleShare = 4;
// Device work gets up to this part, and is kept in full for up to this long.
constexpr uint64_t kWorkShare = 2;
constexpr int64_t kLongestWork = 30'000'000'000;
constexpr uint32_t kStatisticsTrack = UINT32_MAX;
// With its track, which may be its alone.
constexpr uint64_t kBlockOverhead = 400;

// As if it had its stack to itself.
uint64_t BytesOf(const probes::SampleRun& run) {
  return sizeof(run) + run.stack->size() * sizeof(probes::SampledFrame);
}

}  // namespace

void FlightHistory::AddDefinitions(model::Batch& batch) {
  std::ranges::move(batch.strings, std::back_inserter(strings_));
  frames_.insert(frames_.end(), batch.frames.begin(), batch.frames.end());
  modules_.insert(modules_.end(), batch.modules.begin(), batch.modules.end());
  for (model::Track& track : batch.metadata.tracks)
    tracks_[track_count_++] = std::make_shared<model::Track>(std::move(track));
}

FlightHistory::SharedBlock FlightHistory::Encode(const model::EventBlock& events,
                                                 std::shared_ptr<const model::Track> track) const {
  static thread_local store::trd::ColumnEncoder encoder;
  return std::make_shared<Block>(Block{model::Describe(events), std::move(track),
                                       std::string(encoder.Encode(events)), batches_});
}

void FlightHistory::AddBlocks(const model::Batch& batch) {
  for (const model::EventBlock& events : batch.blocks) {
    const SharedBlock block = Encode(events, tracks_.at(events.track));
    const model::TrackKind kind = block->track->kind;
    if (kind == model::TrackKind::kStream || kind == model::TrackKind::kCalls) {
      work_bytes_ += kBlockOverhead + work_.emplace_back(block)->columns.size();
      continue;
    }
    for (const model::Event& event : events.events) {
      if (event.kind == model::EventKind::kStep) reducer_.NoteStepEnd(event.start);
    }
    if (model::RoleOfTrack(*block->track) == model::Role::kRequest) KeepSlowest(events);
    blocks_.push_back(block);
    block_bytes_ += kBlockOverhead + block->columns.size();
    still_open_.erase(events.track);
    if (block->info.continuing != 0) still_open_[events.track] = block;
  }
  ++batches_;
  for (const uint32_t track : batch.ended_tracks) tracks_.erase(track);
}

void FlightHistory::KeepSlowest(const model::EventBlock& requests) {
  constexpr size_t kSlowest = 32;
  for (model::Event event : requests.events) {
    const int64_t length = event.end - event.start;
    if (event.Has(model::Event::kContinues | model::Event::kCut) ||
        (slowest_.size() == kSlowest && length <= slowest_.begin()->first)) {
      continue;
    }
    const std::string& args = requests.args[std::exchange(event.args, 1)];
    slowest_.emplace(length, Encode({requests.track, event.start, event.end, {event}, {"", args}},
                                    tracks_.at(requests.track)));
    if (slowest_.size() > kSlowest) slowest_.erase(slowest_.begin());
  }
}

void FlightHistory::AddSampling(const probes::Sampling& sampling) {
  open_runs_.Add(sampling, [&](const probes::SampleRun& run) {
    run_bytes_ += BytesOf(runs_.emplace_back(run));
  });
}

// A quarter at a time, so that a step's work is mostly reduced in one go.
void FlightHistory::ReduceOldWork() {
  const auto is_over = [&](uint64_t bytes, int64_t time) {
    return !work_.empty() &&
           (work_bytes_ > bytes || work_.back()->info.to - work_.front()->info.to > time);
  };
  if (!is_over(max_bytes_ / kWorkShare, kLongestWork)) return;
  for (; is_over(max_bytes_ / kWorkShare / 4 * 3, kLongestWork / 4 * 3); work_.pop_front()) {
    const Block& block = *work_.front();
    if (block.track->kind == model::TrackKind::kStream)
      reducer_.Add(
          store::trd::DecodeEvents(block.info, block.columns).value_or(model::EventBlock{}));
    work_bytes_ -= kBlockOverhead + block.columns.size();
    overwritten_ += block.info.events;
    work_whole_from_ = std::max(work_whole_from_, block.info.to);
  }
  static const auto kTrack = std::make_shared<const model::Track>(
      model::Track{0, model::TrackKind::kOther, "", "kernels", "kernels, reduced",
                   std::string(model::kKernelStatisticsCategory)});
  for (const model::EventBlock& statistics : reducer_.Take(kStatisticsTrack))
    block_bytes_ +=
        kBlockOverhead + blocks_.emplace_back(Encode(statistics, kTrack))->columns.size();
  ++batches_;
}

void FlightHistory::DropOldestBatch() {
  // The newest may be too big by itself.
  const bool is_newest = blocks_.front()->batch == blocks_.back()->batch;
  const uint64_t batch = blocks_.front()->batch;
  do {
    block_bytes_ -= kBlockOverhead + blocks_.front()->columns.size();
    overwritten_ += blocks_.front()->info.events;
    blocks_whole_from_ = std::max(blocks_whole_from_, blocks_.front()->info.to);
    blocks_.pop_front();
  } while (!is_newest && blocks_.front()->batch == batch);
}

void FlightHistory::Trim(int64_t horizon, int64_t epoch_offset) {
  ReduceOldWork();
  const uint64_t for_runs = max_bytes_ / kSampleShare;
  while (!blocks_.empty() && (block_bytes_ + work_bytes_ > max_bytes_ - for_runs ||
                              blocks_.front()->info.to < horizon + epoch_offset)) {
    DropOldestBatch();
  }
  for (; !runs_.empty() && (run_bytes_ > for_runs || runs_.front().end < horizon);
       runs_.pop_front()) {
    run_bytes_ -= BytesOf(runs_.front());
    runs_whole_from_ = std::max(runs_whole_from_, runs_.front().end + epoch_offset);
    ++overwritten_;
  }
}

void FlightHistory::ClipCoverage(model::Process& process) const {
  for (auto& [source, intervals] : process.coverage) {
    const bool is_sampled = source == "samples" || source == "native";
    const bool is_work = source == "gpu" || source == "kernels";
    const int64_t from = is_sampled ? runs_whole_from_
                         : is_work  ? work_whole_from_
                                    : blocks_whole_from_;
    model::ClipIntervals(intervals, {from, model::kMaxTime});
  }
}

absl::StatusOr<int64_t> FlightHistory::WriteTo(model::Process process, int64_t epoch_offset,
                                               model::TraceBuilder& trace,
                                               store::TraceWriter& writer) const {
  std::vector<const Block*> blocks;
  process.overwritten = overwritten_;
  for (const auto& [length, request] : slowest_) {
    const auto holds_it = [&](const SharedBlock& block) {
      return block->batch == request->batch && block->track == request->track;
    };
    const auto open = still_open_.find(request->info.track);
    if (std::ranges::any_of(blocks_, holds_it) ||
        (open != still_open_.end() && holds_it(open->second))) {
      continue;
    }
    blocks.push_back(request.get());
    --process.overwritten;
  }
  for (const auto& [track, block] : still_open_) {
    if (std::ranges::find(blocks_, block) != blocks_.end()) continue;
    blocks.push_back(block.get());
    process.overwritten -= block->info.events;
  }
  for (const SharedBlock& block : blocks_) blocks.push_back(block.get());
  for (const SharedBlock& block : work_) blocks.push_back(block.get());
  const uint32_t index = trace.AddProcess(std::move(process));

  std::vector<model::StringId> strings;
  strings.reserve(strings_.size());
  for (const std::string& text : strings_) strings.push_back(trace.Intern(text));
  std::vector<model::FrameId> frames = {0};
  for (const model::Frame& f : std::span(frames_).subspan(1)) {
    frames.push_back(trace.Intern(
        model::Frame{frames[f.caller], strings[f.file], strings[f.function], f.line, f.role}));
  }
  std::vector<model::ModuleId> modules = {0};
  for (const model::Module& m : std::span(modules_).subspan(1)) {
    modules.push_back(trace.Intern(model::Module{
        modules[m.caller], strings[m.model], strings[m.path], strings[m.type], strings[m.scope]}));
  }

  std::map<uint32_t, uint32_t> tracks;
  for (const Block* block : blocks) {
    if (tracks.contains(block->info.track)) continue;
    model::Track track = *block->track;
    track.process = index;
    tracks[block->info.track] = trace.AddTrack(std::move(track));
  }
  probes::SampleWriter samples(trace, index, epoch_offset);
  for (const probes::SampleRun& run : runs_) samples.AddRun(run);
  for (const auto& [tid, run] : open_runs_.open()) samples.AddRun(run);
  samples.Flush();
  RETURN_IF_ERROR(writer.Write(trace.TakeBatch()));

  int64_t earliest = runs_.empty() ? model::kMaxTime : runs_.front().start + epoch_offset;
  for (const Block* block : blocks) {
    model::EventBlock events =
        store::trd::DecodeEvents(block->info, block->columns).value_or(model::EventBlock{});
    events.track = tracks[block->info.track];
    for (model::Event& event : events.events) {
      event.name = strings[event.name];
      event.stack = frames[event.stack];
      event.module = modules[event.module];
    }
    RETURN_IF_ERROR(writer.WriteEvents(events));
    earliest = std::min(earliest, events.from);
  }
  return earliest;
}

}  // namespace tracerd::flight
