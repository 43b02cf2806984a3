// Finds an ATen operator's interned name, or schema, without reading the text, which is rarely in
// the cache.
//
// Other names can be freed and their addresses reused, so they are interned by content every time.
// ATen's belong to schemas that stay registered for the life of the process.
#pragma once

#include <ATen/record_function.h>

#include <array>
#include <atomic>
#include <cstring>

#include "agent/core/plugin.h"

namespace tracerd::agent {

class NameCache {
 public:
  template <typename Intern>
  uint32_t IdOf(const at::RecordFunction& function, Intern intern) {
    const char* text = function.name();
    // An aligned user-space address has 44 bits that matter, which leaves room for the id.
    const uint64_t tag = reinterpret_cast<uint64_t>(text) >> 3 << kIdBits;
    const size_t first = tag * 0x9e3779b97f4a7c15 >> (64 - kSlotBits);
    for (size_t slot = first; slot < first + kProbes; ++slot) {
      uint64_t entry = slots_[slot].load(std::memory_order_acquire);
      if ((entry ^ tag) >> kIdBits == 0) return entry ^ tag;
      if (entry != 0) continue;
      const uint32_t id = intern();
      if (std::strncmp(text, "aten::", 6) == 0 && function.operator_name().has_value()) {
        slots_[slot].compare_exchange_strong(entry, tag | id);
      }
      return id;
    }
    return intern();
  }

 private:
  static constexpr int kIdBits = 20;
  static constexpr int kSlotBits = 12;
  static constexpr size_t kProbes = 4;
  static_assert(abi::kDictionaryWords <= 1U << kIdBits);

  std::array<std::atomic<uint64_t>, (1U << kSlotBits) + kProbes> slots_{};
};

}  // namespace tracerd::agent
