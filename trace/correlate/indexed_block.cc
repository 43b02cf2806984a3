#include "trace/correlate/indexed_block.h"

#include <algorithm>

namespace tracerd::correlate {

std::span<const IndexedBlock::Keyed> IndexedBlock::WithKey(uint64_t key) {
  const auto by_key = [](const Keyed& a, const Keyed& b) { return a.key < b.key; };
  if (!by_key_) {
    by_key_.emplace();
    for (const model::Event& event : block_->events) {
      if (uint64_t its = 0; model::KeyOf(event, its)) by_key_->push_back({its, &event});
    }
    std::stable_sort(by_key_->begin(), by_key_->end(), by_key);
  }
  const auto [first, last] =
      std::equal_range(by_key_->begin(), by_key_->end(), Keyed{key, nullptr}, by_key);
  return {first, last};
}

const model::Event* IndexedBlock::WithId(uint64_t id) {
  if (by_id_.empty()) {
    for (const model::Event& event : block_->events) {
      if (model::IsHostSpan(event.kind)) by_id_.try_emplace(event.id, &event);
    }
  }
  const auto found = by_id_.find(id);
  return found != by_id_.end() ? found->second : nullptr;
}

const std::vector<IndexedBlock::Nested>& IndexedBlock::NestingOf(model::EventKind kind) {
  std::optional<std::vector<Nested>>& nesting = nesting_[kind == model::EventKind::kOp ? 0 : 1];
  if (nesting) return *nesting;
  nesting.emplace();
  for (const model::Event& event : block_->events) {
    if (event.kind != kind || event.Has(model::Event::kAsync)) continue;
    auto outer = static_cast<int32_t>(nesting->size()) - 1;
    while (outer >= 0 && (*nesting)[outer].event->end <= event.end) outer = (*nesting)[outer].outer;
    nesting->push_back({&event, outer});
  }
  return *nesting;
}

const model::Event* IndexedBlock::Innermost(model::EventKind kind, int64_t start, int64_t end) {
  const std::vector<Nested>& nesting = NestingOf(kind);
  const auto after = std::partition_point(nesting.begin(), nesting.end(),
                                          [&](const Nested& n) { return n.event->start <= start; });
  auto at = static_cast<int32_t>(after - nesting.begin()) - 1;
  while (at >= 0 && nesting[at].event->end < end) at = nesting[at].outer;
  return at >= 0 ? nesting[at].event : nullptr;
}

}  // namespace tracerd::correlate
