#include "probes/sample_writer.h"

#include "trace/model/args.h"

namespace tracerd::probes {
namespace {

std::string ArgsOf(const SampleRun& run) {
  model::ArgsBuilder args;
  if (!model::WaitName(run.wait).empty())
    args.Add(model::Key::kWaitsFor, model::WaitName(run.wait));
  for (const auto& [key, number] :
       {std::pair(model::Key::kRunTime, run.run_time / 1000),
        {model::Key::kCoreWait, run.core_wait / 1000},
        {model::Key::kPageFaults, static_cast<int64_t>(run.page_faults)}}) {
    if (number > 0) args.Add(key, number);
  }
  return args.Take();
}

}  // namespace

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
  const uint32_t args = block.InternArgs(ArgsOf(run));
  block.events().push_back(
      {.start = run.start + epoch_offset_,
       .end = run.end + epoch_offset_,
       .value = run.count,
       .name = trace_.Intern(run.is_running ? model::kRunningName : model::kBlockedName),
       .stack = Intern(run.stack),
       .args = args,
       .kind = model::EventKind::kSample,
       .flags = run.holds_gil ? model::Event::kHoldsGil : uint8_t{0}});
  if (block.IsFull()) trace_.AddBlock(block.Seal());
}

void SampleWriter::Flush() {
  for (auto& [tid, block] : threads_) {
    if (!block.events().empty()) trace_.AddBlock(block.Seal());
  }
}

}  // namespace tracerd::probes
