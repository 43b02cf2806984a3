#include "trace/job/efficiency/fusion.h"

#include "base/statistics.h"

namespace tracerd::job {
namespace {

using model::Meaning;

// A shorter kernel's time is its launch, and not its memory.
constexpr int64_t kShortestMemoryBound = 10'000;

int64_t TimeOf(std::span<const StreamKernel> kernels) {
  int64_t time = 0;
  for (const StreamKernel& kernel : kernels) time += kernel.time;
  return time;
}

bool Has(const StreamKernel& kernel, uint32_t traits) { return (kernel.traits & traits) != 0; }

}  // namespace

void FusionFinder::AddStream(std::span<const StreamKernel> kernels) {
  const auto is_fusible = [](const StreamKernel& kernel) {
    return Has(kernel, Meaning::kFusible | Meaning::kSoftmax);
  };
  for (auto first = kernels.begin();
       (first = std::find_if(first, kernels.end(), is_fusible)) != kernels.end();) {
    const auto last = std::find_if_not(first, kernels.end(), is_fusible);
    const std::span<const StreamKernel> run(first, last);
    const auto softmax = std::ranges::find_if(
        run, [](const StreamKernel& kernel) { return Has(kernel, Meaning::kSoftmax); });
    // Attention is a softmax between two batched products, in both passes.
    const bool is_attention = softmax != run.end() && first != kernels.begin() &&
                              last != kernels.end() && Has(first[-1], Meaning::kBatchedProduct) &&
                              Has(*last, Meaning::kBatchedProduct);
    const StreamKernel& longest = *std::ranges::max_element(run, {}, &StreamKernel::time);
    if (is_attention) {
      Count({first - 1, last + 1}, *softmax, TimeOf(run), attention_);
    } else if (run.size() > 1 && longest.time >= kShortestMemoryBound) {
      Count(run, longest, TimeOf(run) - longest.time, chains_);
    }
    first = last;
  }
}

void FusionFinder::Count(std::span<const StreamKernel> run, const StreamKernel& lead,
                         int64_t saving, ByLine& by_line) const {
  const auto [entry, is_new] = by_line.try_emplace({lead.op, lead.line});
  Fusible& sum = entry->second;
  if (is_new) sum = {std::string(reader_.NameOf(lead.op)), reader_.PlaceOf(lead.line)};
  ++sum.runs;
  sum.kernels += run.size();
  sum.time += TimeOf(run);
  sum.saving += saving;
}

void FusionFinder::Finish(double weight, Efficiency& out) const {
  for (const auto& [found, list] :
       {std::pair(&attention_, &out.attention), std::pair(&chains_, &out.chains)}) {
    for (auto [key, sum] : *found) {
      sum.runs = Scaled(static_cast<int64_t>(sum.runs), weight);
      sum.kernels = Scaled(static_cast<int64_t>(sum.kernels), weight);
      sum.time = Scaled(sum.time, weight);
      sum.saving = Scaled(sum.saving, weight);
      list->push_back(std::move(sum));
    }
    std::ranges::stable_sort(*list, std::greater(), &Fusible::saving);
  }
}

}  // namespace tracerd::job
