#include "trace/job/request_tally.h"

#include "trace/model/args.h"

namespace tracerd::job {
namespace {

constexpr size_t kMaxFamilies = 256;
constexpr size_t kFewest = 10;
constexpr size_t kSlowest = 64;

}  // namespace

void RequestTally::Add(const model::EventBlock& thread) {
  int64_t outer_end = -model::kMaxTime;
  for (const model::Event& span : thread.events) {
    if (span.kind != model::EventKind::kSpan || !analysis::IsUserSpan(span, trace_.MeaningOf(span)))
      continue;
    if (!span.Has(model::Event::kAsync)) {
      if (span.start < outer_end) continue;
      outer_end = span.end;
    }
    if (span.Has(model::Event::kContinues | model::Event::kUnfinished | model::Event::kCut))
      continue;
    Family* family = FamilyOf(span.name);
    if (family == nullptr) continue;
    const Seen seen{span.end - span.start, span.start, span.name, thread.track,
                    std::string(model::Args(thread.args[span.args]).Named("id").coded())};
    family->sample.Add(seen);
    family->names_differ |= span.name != family->sample.items().front().name;
    family->first_end = std::min(family->first_end, span.end);
    family->slowest.push_back(seen);
    if (family->slowest.size() == 2 * kSlowest) KeepSlowest(family->slowest);
  }
}

std::vector<RequestKind> RequestTally::Finish(bool needs_ids) {
  std::vector<RequestKind> kinds;
  for (auto& [name, family] : families_) {
    if (family.sample.seen() < kFewest) continue;
    const std::vector<Seen>& sample = family.sample.items();
    if (needs_ids && !family.names_differ && sample.front().id.empty()) continue;
    RequestKind& kind = kinds.emplace_back();
    kind.median = Describe(Median(sample));
    kind.name = family.names_differ ? name : trace_.strings()[sample.front().name];
    kind.count = family.sample.seen();
    std::vector<int64_t> lengths;
    lengths.reserve(sample.size());
    for (const Seen& seen : sample) lengths.push_back(seen.length);
    kind.p95 = Quantile(lengths, 0.95);
    const analysis::Usual usual(std::move(lengths));
    KeepSlowest(family.slowest);
    kind.longest = family.slowest.front().length;
    for (const Seen& seen : family.slowest) {
      // Requests that began before any had ended were warming up.
      if (seen.start >= family.first_end && usual.IsOutlier(seen.length))
        kind.outliers.push_back(Describe(seen));
    }
  }
  return kinds;
}

RequestTally::Family* RequestTally::FamilyOf(model::StringId name) {
  const auto [known, is_new] = by_name_.try_emplace(name);
  if (!is_new) return known->second;
  const std::string family = model::RequestFamily(trace_.strings()[name]);
  if (families_.size() < kMaxFamilies || families_.contains(family))
    known->second = &families_[family];
  return known->second;
}

Request RequestTally::Describe(const Seen& seen) const {
  return {{seen.start, seen.start + seen.length},
          analysis::RequestName(trace_.strings()[seen.name], seen.id),
          trace_.tracks()[seen.track].tid};
}

void RequestTally::KeepSlowest(std::vector<Seen>& seen) {
  std::sort(seen.rbegin(), seen.rend());
  seen.resize(std::min(seen.size(), kSlowest));
}

}  // namespace tracerd::job
