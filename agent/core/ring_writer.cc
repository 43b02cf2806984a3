#include "agent/core/ring_writer.h"

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <optional>

#include "agent/core/guest.h"

namespace tracerd::agent {
namespace {

constexpr uint32_t kGapWords = 2;
// Every chunk keeps room for a gap, a padding record and the index of the next chunk.
constexpr uint32_t kChunkTrailerWords = kGapWords + 2;

std::optional<pthread_key_t> exit_key;

// The lowest free chunk, so that a process whose daemon keeps up touches few pages.
std::optional<uint32_t> TakeChunk(abi::Header& header) {
  for (uint32_t group = 0; group < header.free_chunks.size(); ++group) {
    std::atomic<uint64_t>& bits = header.free_chunks[group];
    uint64_t seen = bits.load(std::memory_order_relaxed);
    while (seen != 0) {
      if (bits.compare_exchange_weak(seen, seen & (seen - 1), std::memory_order_acquire)) {
        return group * 64 + std::countr_zero(seen);
      }
    }
  }
  return std::nullopt;
}

abi::RingControl* TakeRing(abi::Region& region) {
  for (uint32_t index = 0; index < abi::kMaxRings; ++index) {
    std::atomic<abi::RingState>& state = region.rings[index].state;
    auto expected = abi::RingState::kFree;
    if (state.load(std::memory_order_relaxed) != expected ||
        !state.compare_exchange_strong(expected, abi::RingState::kClaiming)) {
      continue;
    }
    uint32_t used = region.header.rings_used.load();
    while (used <= index && !region.header.rings_used.compare_exchange_weak(used, index + 1)) {
    }
    return &region.rings[index];
  }
  return nullptr;
}

}  // namespace

void RetireRingsAtThreadExit() {
  pthread_key_t key{};
  const auto retire = [](void* writer) { static_cast<RingWriter*>(writer)->Retire(); };
  if (pthread_key_create(&key, retire) == 0) exit_key = key;
}

bool RingWriter::MakeRoom(uint32_t words, IfDropped dropped) {
  abi::Region* region = gate.region.load(std::memory_order_acquire);
  if (region == nullptr) return false;
  const auto write_gap = [this](uint64_t stamp) {
    cursor_[0] = abi::PackHead(abi::RecordType::kGap, kGapWords);
    cursor_[1] = stamp;
    Advance(kGapWords);
  };
  if (region != region_) {
    const bool has_dropped = owes_gap_;
    const bool has_ring = ClaimRing(region);
    owes_gap_ = has_dropped || !has_ring;
    if (!has_ring) {
      if (dropped == IfDropped::kCounted) CountLoss(abi::Loss::kNoRing);
      return false;
    }
  }
  if (RoomInChunk() < words + (owes_gap_ ? kGapWords : 0) && !MoveToNewChunk()) {
    // Said at once, as the thread may never write again: the ends of its open spans may be lost.
    if (!owes_gap_) write_gap(0);
    owes_gap_ = true;
    room_ = 0;
    if (dropped == IfDropped::kCounted) {
      ring_->dropped.store(ring_->dropped.load(std::memory_order_relaxed) + 1,
                           std::memory_order_relaxed);
    }
    return false;
  }
  room_ = RoomInChunk();
  if (owes_gap_) {
    owes_gap_ = false;
    ++gaps_;
    write_gap(Stamp());
  }
  return true;
}

bool RingWriter::ClaimRing(abi::Region* region) {
  Forget();
  abi::RingControl* ring = TakeRing(*region);
  if (ring == nullptr) return false;
  const std::optional<uint32_t> chunk = TakeChunk(region->header);
  if (!chunk) {
    ring->state.store(abi::RingState::kFree);
    return false;
  }
  const ErrnoSaver saver;
  ring->tid = syscall(SYS_gettid);
  prctl(PR_GET_NAME, ring->thread_name.data());
  ring->head.store(0, std::memory_order_relaxed);
  ring->tail.store(abi::PackTail(0, *chunk), std::memory_order_relaxed);
  ring->state.store(abi::RingState::kLive, std::memory_order_release);
  region_ = region;
  ring_ = ring;
  cursor_ = region->chunks[*chunk].data();
  if (exit_key) pthread_setspecific(*exit_key, this);
  return true;
}

bool RingWriter::MoveToNewChunk() {
  const uint32_t rest = abi::kChunkWords - head_ % abi::kChunkWords;
  const uint64_t tail = abi::TailPosition(ring_->tail.load(std::memory_order_relaxed));
  if (head_ + rest + abi::kChunkWords - tail > abi::kMaxRingWords) return false;
  const std::optional<uint32_t> chunk = TakeChunk(region_->header);
  if (!chunk) return false;
  cursor_[0] = abi::PackHead(abi::RecordType::kPadding, rest);
  cursor_[rest - 1] = *chunk;
  head_ += rest;
  cursor_ = region_->chunks[*chunk].data();
  return true;
}

uint32_t RingWriter::RoomInChunk() const {
  constexpr uint64_t kUsable = abi::kChunkWords - kChunkTrailerWords;
  return kUsable - std::min(kUsable, head_ % abi::kChunkWords);
}

bool RingWriter::IsNearlyFull() const {
  return ring_ != nullptr && region_ == gate.region.load(std::memory_order_relaxed) &&
         head_ - abi::TailPosition(ring_->tail.load(std::memory_order_relaxed)) >
             abi::kMaxRingWords / 4;
}

void RingWriter::Retire() {
  SetBusy(true);
  if (ring_ != nullptr && region_ == gate.region.load(std::memory_order_acquire)) {
    ring_->state.store(abi::RingState::kRetired, std::memory_order_release);
  }
  Forget();
  SetBusy(false);
}

void RingWriter::Forget() {
  cursor_ = nullptr;
  room_ = 0;
  owes_gap_ = false;
  head_ = 0;
  ring_ = nullptr;
  region_ = nullptr;
}

}  // namespace tracerd::agent
