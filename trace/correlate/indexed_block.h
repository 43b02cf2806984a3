#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "trace/model/event.h"

namespace tracerd::correlate {

// A block with the indexes that the correlator needs, each built on first use.
class IndexedBlock {
 public:
  struct Keyed {
    uint64_t key;
    const model::Event* event;
  };

  explicit IndexedBlock(std::shared_ptr<const model::EventBlock> block)
      : block_(std::move(block)) {}

  uint32_t track() const { return block_->track; }

  // The events for which KeyOf gives `key`, in the block's order.
  std::span<const Keyed> WithKey(uint64_t key);
  const model::Event* WithId(uint64_t id);
  std::string_view ArgsOf(const model::Event& event) const { return block_->args[event.args]; }
  // The last op or span, in the block's order, that contains [start, end]. That is the innermost.
  const model::Event* Innermost(model::EventKind kind, int64_t start, int64_t end);

 private:
  struct Nested {
    const model::Event* event;
    int32_t outer;  // the nearest earlier one that ends later, or -1
  };

  const std::vector<Nested>& NestingOf(model::EventKind kind);

  std::shared_ptr<const model::EventBlock> block_;
  std::optional<std::vector<Keyed>> by_key_;
  absl::flat_hash_map<uint64_t, const model::Event*> by_id_;
  std::array<std::optional<std::vector<Nested>>, 2> nesting_;
};

}  // namespace tracerd::correlate
