#include "probes/sample_writer.h"

#include <bit>

namespace tracerd::probes {

model::FrameId SampleWriter::Intern(const SampledStack& stack) {
  constexpr size_t kMaxKnownStacks = 4096;
  if (stacks_.size() > kMaxKnownStacks) stacks_.clear();
  model::FrameId& id = stacks_[stack];
  if (id != 0) return id;
  for (const auto& [function, line] : *stack) {
    id = trace_.Intern(
        model::Frame{id, trace_.Intern(function->file), trace_.Intern(function->name), line,
                     function->is_library ? model::FrameRole::kLibrary : model::FrameRole::kUser});
  }
  return id;
}

void SampleWriter::AddRun(const SampleRun& run) {
  auto thread = threads_.find(run.tid);
  if (thread == threads_.end()) {
    const model::Track track{
        process_, model::TrackKind::kSamples, "", std::to_string(run.tid), run.name, ""};
    thread = threads_.try_emplace(run.tid, trace_.AddTrack(track)).first;
  }
  model::BlockBuilder& block = thread->second;
  block.events().push_back(
      {.start = run.start + epoch_offset_,
       .end = run.end + epoch_offset_,
       .value = run.count,
       .name = trace_.Intern(run.is_running ? model::kRunningName : model::kBlockedName),
       .stack = Intern(run.stack),
       .kind = model::EventKind::kSample,
       .flags = run.holds_gil ? model::Event::kHoldsGil : uint8_t{0}});
  if (block.IsFull()) trace_.AddBlock(block.Seal());
}

void SampleWriter::AddUsage(int64_t time, const Usage& usage) {
  model::ThreadTimeline& counters =
      counters_ ? *counters_
                : counters_.emplace(trace_.AddTrack(
                      {process_, model::TrackKind::kThread, "", "usage", "usage", ""}));
  const auto add = [&](const char* name, double value) {
    counters.AddInstant({.start = time + epoch_offset_,
                         .value = std::bit_cast<uint64_t>(value),
                         .name = trace_.Intern(name),
                         .kind = model::EventKind::kCounter});
  };
  const double seconds = static_cast<double>(time - last_usage_time_) / 1e9;
  const auto add_rate = [&](const char* name, std::optional<uint64_t> now,
                            std::optional<uint64_t> before) {
    if (now && before) add(name, std::round(static_cast<double>(*now - *before) / seconds));
  };
  add("RSS (bytes)", static_cast<double>(usage.resident_bytes));
  if (last_usage_time_ != 0) {
    add("CPU (%)",
        std::round(static_cast<double>(usage.cpu_ns - last_usage_.cpu_ns) / 1e7 / seconds));
    add_rate("read (bytes/s)", usage.read_bytes, last_usage_.read_bytes);
    add_rate("written (bytes/s)", usage.written_bytes, last_usage_.written_bytes);
  }
  last_usage_ = usage;
  last_usage_time_ = time;
}

void SampleWriter::Flush() {
  for (auto& [tid, block] : threads_) {
    if (!block.events().empty()) trace_.AddBlock(block.Seal());
  }
  if (counters_ && counters_->HasNews()) trace_.AddBlock(counters_->Seal());
}

}  // namespace tracerd::probes
