// The parts of an agent's shared memory, wherever its geometry puts them. Their places and sizes
// are our own checked copy. Their contents are the agent's to change, at any time.
#pragma once

#include <cstddef>
#include <span>

#include "proto/shm_abi.h"

namespace tracerd::decode {

class RegionView {
 public:
  // `memory` must hold every part of `geometry`, and outlive this.
  explicit RegionView(void* memory, const abi::Geometry& geometry = abi::kGeometry)
      : memory_(static_cast<std::byte*>(memory)), geometry_(geometry) {}

  abi::Header& header() const { return *reinterpret_cast<abi::Header*>(memory_); }
  uint32_t ring_count() const { return geometry_.rings.count; }
  abi::RingControl& ring(size_t index) const {
    return *reinterpret_cast<abi::RingControl*>(memory_ + geometry_.rings.offset +
                                                index * geometry_.rings.item_bytes);
  }
  std::span<const abi::Word> dictionary() const { return Items<abi::Word>(geometry_.dictionary); }
  std::span<const abi::Chunk> chunks() const { return Items<abi::Chunk>(geometry_.chunks); }
  std::span<std::atomic<uint64_t>> free_chunks() const {
    return Items<std::atomic<uint64_t>>(geometry_.free_chunks);
  }
  // What all rings can hold together.
  uint64_t pool_words() const { return uint64_t{geometry_.chunks.count} * abi::kChunkWords; }

 private:
  template <typename Item>
  std::span<Item> Items(const abi::Part& part) const {
    return {reinterpret_cast<Item*>(memory_ + part.offset), part.count};
  }

  std::byte* memory_;
  abi::Geometry geometry_;
};

}  // namespace tracerd::decode
