#pragma once

#include <absl/container/flat_hash_map.h>

#include <bitset>
#include <cstdint>

namespace tracerd {

// A set of ids that were counted up, such as correlation ids, at about a bit each.
class IdSet {
 public:
  // False if it was there already.
  bool Insert(uint64_t id) {
    auto bit = pages_[id / kPageIds][id % kPageIds];
    if (bit) return false;
    bit = true;
    return true;
  }

  bool Contains(uint64_t id) const {
    const auto page = pages_.find(id / kPageIds);
    return page != pages_.end() && page->second[id % kPageIds];
  }

 private:
  static constexpr uint64_t kPageIds = 512;

  absl::flat_hash_map<uint64_t, std::bitset<kPageIds>> pages_;
};

}  // namespace tracerd
