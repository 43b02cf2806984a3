// Remembers a word for each live allocation, without a lock.
//
// A free is reported with only an address. The daemon cannot look its size up safely, as it reads
// one thread's events after another's, and may have lost the allocation.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>

namespace tracerd::agent {

// An address belongs to one thread at a time, from its allocation to its free.
class LiveBlocks {
 public:
  // False if there is no room.
  bool Insert(uint64_t address, uint64_t value) {
    for (int level = 0; level < kLevels && MakeLevel(level); ++level) {
      for (Slot& slot : BucketOf(address, level)) {
        uint64_t owner = slot.address.load(std::memory_order_relaxed);
        if (owner == address ||
            (owner == 0 && slot.address.compare_exchange_strong(owner, address))) {
          slot.value = value;
          return true;
        }
      }
    }
    return false;
  }

  // 0 if it is unknown.
  uint64_t Take(uint64_t address) {
    for (int level = 0; level < kLevels && levels_[level].load() != nullptr; ++level) {
      for (Slot& slot : BucketOf(address, level)) {
        if (slot.address.load(std::memory_order_relaxed) != address) continue;
        const uint64_t value = slot.value;
        slot.address.store(0, std::memory_order_release);
        return value;
      }
    }
    return 0;
  }

 private:
  struct Slot {
    std::atomic<uint64_t> address;
    uint64_t value;
  };
  using Bucket = std::array<Slot, 4>;

  // A full bucket spills into a level eight times the size: from 64 KiB up to 256 MiB.
  static constexpr int kLevels = 5;
  static constexpr int BitsOf(int level) { return 10 + 3 * level; }

  Bucket& BucketOf(uint64_t address, int level) {
    const uint64_t hash = (address >> 4 ^ address >> (16 + level)) * 0x9e3779b97f4a7c15;
    return levels_[level].load(std::memory_order_acquire)[hash >> (64 - BitsOf(level))];
  }

  bool MakeLevel(int level) {
    Bucket* known = levels_[level].load(std::memory_order_acquire);
    if (known != nullptr) return true;
    auto* fresh = static_cast<Bucket*>(std::calloc(size_t{1} << BitsOf(level), sizeof(Bucket)));
    if (fresh == nullptr) return false;
    if (!levels_[level].compare_exchange_strong(known, fresh)) std::free(fresh);
    return true;
  }

  std::array<std::atomic<Bucket*>, kLevels> levels_{};
};

}  // namespace tracerd::agent
