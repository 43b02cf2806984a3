#include "daemon/flight/kernel_reducer.h"

#include "trace/model/block_builder.h"

namespace tracerd::flight {
namespace {

constexpr int64_t kSecond = 1'000'000'000;
constexpr size_t kMaxStepEnds = size_t{1} << 15;

}  // namespace

void KernelReducer::NoteStepEnd(int64_t time) {
  step_ends_.insert(std::ranges::upper_bound(step_ends_, time), time);
  if (step_ends_.size() > kMaxStepEnds) step_ends_.pop_front();
}

model::Interval KernelReducer::StretchAt(int64_t time) const {
  const auto next = std::ranges::upper_bound(step_ends_, time);
  if (next != step_ends_.begin() && next != step_ends_.end()) return {next[-1], *next};
  const int64_t second = time - time % kSecond;
  return {next != step_ends_.begin() ? std::max(second, next[-1]) : second,
          next != step_ends_.end() ? std::min(second + kSecond, *next) : second + kSecond};
}

void KernelReducer::Add(const model::EventBlock& stream) {
  model::Interval stretch;
  for (const model::Event& work : stream.events) {
    if (work.start < stretch.start || work.start >= stretch.end) stretch = StretchAt(work.start);
    runs_[{stretch.start, work.name}].Add(analysis::KernelRuns::Of(work));
  }
}

std::vector<model::EventBlock> KernelReducer::Take(uint32_t track) {
  std::vector<std::pair<model::StringId, analysis::KernelRuns>> rows;
  rows.reserve(runs_.size());
  for (const auto& [key, runs] : std::exchange(runs_, {})) rows.emplace_back(key.second, runs);
  std::ranges::sort(rows, {}, [](const auto& row) { return row.second.first; });
  std::vector<model::EventBlock> blocks;
  model::BlockBuilder block(track);
  for (const auto& [name, runs] : rows) {
    block.events().push_back({.start = runs.first,
                              .end = runs.first,
                              .name = name,
                              .args = block.InternArgs(runs.ToArgs()),
                              .kind = model::EventKind::kInstant});
    if (block.IsFull()) blocks.push_back(block.Seal());
  }
  if (!block.events().empty()) blocks.push_back(block.Seal());
  return blocks;
}

}  // namespace tracerd::flight
