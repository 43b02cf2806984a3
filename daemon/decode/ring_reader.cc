#include "daemon/decode/ring_reader.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "proto/handshake.h"

namespace tracerd::decode {

RingReader::RingReader(const RegionView& region, uint32_t index)
    : region_(region), shared_(region.ring(index)) {
  owner_.ring = index;
}

uint64_t RingReader::LoadHead(uint64_t room) {
  if (is_corrupt_) return 0;
  const abi::RingState state = shared_.state.load(std::memory_order_acquire);
  if (state != abi::RingState::kLive && state != abi::RingState::kRetired) return 0;
  if (!is_claimed_) {
    is_claimed_ = true;
    owner_.tid = shared_.tid;
    const auto name = shared_.thread_name;
    owner_.thread_name = ToValidUtf8(abi::TextOf(name));
    const uint64_t tail = shared_.tail.load(std::memory_order_relaxed);
    tail_ = abi::TailPosition(tail);
    chunk_ = abi::TailChunk(tail);
  }
  is_retired_ = state == abi::RingState::kRetired;
  head_ = shared_.head.load(std::memory_order_acquire);
  is_corrupt_ =
      head_ - tail_ > std::min(room, region_.pool_words()) || chunk_ >= region_.chunks().size();
  return is_corrupt_ ? 0 : head_ - tail_;
}

std::span<const abi::Word> RingReader::CopyNext(abi::Chunk& buffer) {
  if (is_corrupt_ || tail_ == head_) return {};
  const size_t first = tail_ % abi::kChunkWords;
  const size_t count = std::min<uint64_t>(head_ - tail_, abi::kChunkWords - first);
  std::copy_n(region_.chunks()[chunk_].begin() + first, count, buffer.begin());
  tail_ += count;
  const uint32_t left = chunk_;
  const bool leaves_chunk = first + count == abi::kChunkWords;
  if (leaves_chunk) {
    is_corrupt_ = buffer[count - 1] >= region_.chunks().size();
    if (is_corrupt_) return {};
    chunk_ = buffer[count - 1];
  }
  shared_.tail.store(abi::PackTail(tail_, chunk_), std::memory_order_release);
  if (leaves_chunk) FreeChunk(left);
  return {buffer.data(), count};
}

uint64_t RingReader::TakeDropped() {
  if (!is_claimed_) return 0;  // they are a new thread's, whose name we have yet to read
  const uint64_t total = shared_.dropped.load(std::memory_order_relaxed);
  return total - std::min(total, std::exchange(dropped_seen_, total));
}

bool RingReader::ReleaseIfRetired() {
  if (!is_retired_ || is_corrupt_ || tail_ != head_) return false;
  is_claimed_ = is_retired_ = false;
  // In this order, a daemon that dies in between leaks a chunk rather than frees it twice.
  shared_.state.store(abi::RingState::kFree, std::memory_order_release);
  FreeChunk(chunk_);
  return true;
}

void RingReader::FreeChunk(uint32_t chunk) {
  region_.free_chunks()[chunk / 64].fetch_or(uint64_t{1} << chunk % 64, std::memory_order_release);
}

}  // namespace tracerd::decode
