#include "trace/explain/out_of_memory.h"

#include "trace/analysis/memory.h"
#include "trace/explain/drill_down.h"
#include "trace/explain/wording.h"
#include "trace/job/reader.h"

namespace tracerd::explain {
namespace {

constexpr size_t kMostLines = 5;

// The exception is recorded as the interpreter exits, by when it has freed the temporaries that it
// passed. So the memory is counted at the last allocation before it.
std::optional<int64_t> LastAllocation(const LastMoments& last, const std::string& device) {
  std::optional<int64_t> time;
  for (const size_t index : last.trace->BlocksOf(last.index)) {
    if (last.trace->TrackOf(index).kind != model::TrackKind::kThread) continue;
    const model::EventBlock block = last.trace->ReadEvents(index);
    for (const model::Event& event : block.events) {
      if (event.kind == model::EventKind::kMemory && event.bytes() > 0 && event.start > time &&
          event.start <= last.exception.value_or(event).start &&
          analysis::DeviceOfMemory(block.args[event.args]) == device) {
        time = event.start;
      }
    }
  }
  return time;
}

std::vector<LiveMemory> FindHolders(const job::Job& job, const LastMoments& last,
                                    const std::string& device) {
  const auto profile = std::ranges::find_if(job.profiles, [&](const job::RankProfile& each) {
    return each.has_memory && each.process == last.index && &each.reader->trace() == last.trace;
  });
  const std::optional<int64_t> time =
      profile != job.profiles.end() ? LastAllocation(last, device) : std::nullopt;
  if (!time) return {};
  std::vector<LiveMemory> lines = FindLiveMemory(*profile, {*time + 1});
  std::erase_if(lines, [&](const LiveMemory& line) {
    return line.device != device || line.bytes.back() <= 0;
  });
  std::ranges::stable_sort(lines, std::greater(),
                           [](const LiveMemory& line) { return line.bytes.back(); });
  lines.resize(std::min(lines.size(), kMostLines));
  return lines;
}

const char* AdviceFor(const model::OutOfMemory& error) {
  const int64_t requested = error.requested.value_or(INT64_MAX);
  if (error.unallocated >= requested) {
    return "torch had that much, but in pieces; set "
           "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True";
  }
  if (error.capacity && error.requested > error.capacity)
    return "that is more than the whole GPU has; look at the shapes on that line";
  if (error.capacity && error.free && error.in_process &&
      *error.capacity - *error.free - *error.in_process >
          std::max(requested, *error.capacity / 20)) {
    return "other processes hold enough of that GPU to matter; `nvidia-smi` lists them";
  }
  return "use smaller batches or activation checkpointing, or keep less on the GPU";
}

}  // namespace

std::string DescribeOutOfMemory(const model::OutOfMemory& error) {
  std::string text = "out of memory on ";
  text += error.device ? fmt::format("GPU {}", *error.device) : "its GPU";
  if (error.requested) text += ", asking for " + FormatBytes(*error.requested);
  if (error.requested && error.free) text += fmt::format(" with {} free", FormatBytes(*error.free));
  return text;
}

void ExplainOutOfMemory(const job::Job& job, const LastMoments& last,
                        const model::OutOfMemory& error, Finding& finding) {
  std::vector<std::string> lines;
  if (error.allocated && error.unallocated) {
    lines.push_back(fmt::format("torch had allocated {} and reserved {}{}",
                                FormatBytes(*error.allocated),
                                FormatBytes(*error.allocated + *error.unallocated),
                                error.capacity ? ", of " + FormatBytes(*error.capacity) : ""));
  }
  const std::vector<LiveMemory> holders =
      FindHolders(job, last, analysis::NameOfGpu(error.device.value_or(0)));
  for (const LiveMemory& held : holders) {
    lines.push_back(fmt::format(
        "{} in {} from {}", FormatBytes(held.bytes.back()), Plural(held.blocks, "block"),
        held.place.empty() ? "no line of yours" : job::ShortPlace(held.place)));
  }
  if (holders.empty()) lines.emplace_back("`--record memory` would show which lines held it");
  finding.evidence.insert(finding.evidence.begin(), lines.begin(), lines.end());
  finding.advice = AdviceFor(error);
}

}  // namespace tracerd::explain
