#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "trace/model/event.h"

namespace tracerd::correlate {

// Finds the blocks whose range of keys holds a key. Lookups come in runs of nearby keys, so it
// remembers the candidates for each neighbourhood.
class KeyIndex {
 public:
  void Add(size_t block, model::KeyRange range) {
    if (range.empty()) return;
    all_.emplace_back(block, range);
    nearby_.clear();
  }

  template <typename Visit>
  void ForEachHolding(uint64_t key, Visit visit) {
    if (nearby_.size() > kMaxNeighbourhoods) nearby_.clear();
    const auto [nearby, is_new] = nearby_.try_emplace(key >> kNeighbourhoodBits);
    if (is_new) {
      for (const Entry& entry : all_) {
        if (entry.second.min >> kNeighbourhoodBits <= nearby->first &&
            entry.second.max >> kNeighbourhoodBits >= nearby->first) {
          nearby->second.push_back(entry);
        }
      }
    }
    for (const auto& [block, range] : nearby->second) {
      if (range.min <= key && key <= range.max) visit(block);
    }
  }

 private:
  static constexpr int kNeighbourhoodBits = 12;
  static constexpr size_t kMaxNeighbourhoods = 1024;

  using Entry = std::pair<size_t, model::KeyRange>;
  std::vector<Entry> all_;
  absl::flat_hash_map<uint64_t, std::vector<Entry>> nearby_;
};

}  // namespace tracerd::correlate
