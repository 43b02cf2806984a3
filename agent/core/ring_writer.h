// Appends records to one thread's ring (proto/shm_abi.h), without locks or system calls.
#pragma once

#include <atomic>
#include <cstdint>

#include "agent/core/gate.h"
#include "proto/shm_abi.h"

namespace tracerd::agent {

// Whether dropping a record loses an event. A span whose end is dropped is still stored.
enum class IfDropped : bool { kNotCounted, kCounted };

class RingWriter {
 public:
  // Calls `fill` with room for `words` words, or drops the record and returns false.
  template <typename Fill>
  [[gnu::always_inline]] bool Write(uint32_t words, IfDropped dropped, Fill fill) {
    if (busy_.load(std::memory_order_relaxed)) [[unlikely]] {
      if (dropped == IfDropped::kCounted) CountLoss(abi::Loss::kReentered);
      return false;
    }
    SetBusy(true);
    const bool fits = HasRoom(words) || MakeRoom(words, dropped);
    if (fits) [[likely]] {
      fill(cursor_);
      Advance(words);
    }
    SetBusy(false);
    return fits;
  }

  // Write's usual case. It calls nothing, so its caller need save no registers. If it returns
  // false, nothing has happened.
  template <typename Fill>
  [[gnu::always_inline]] bool TryWrite(uint32_t words, Fill fill) {
    if (busy_.load(std::memory_order_relaxed)) [[unlikely]] {
      return false;
    }
    SetBusy(true);
    const bool fits = HasRoom(words);
    if (fits) [[likely]] {
      fill(cursor_);
      Advance(words);
    }
    SetBusy(false);
    return fits;
  }

  // For the agent's own threads, which can afford to wait for the daemon.
  bool IsNearlyFull() const;

  // How many times this thread has resumed after dropping records.
  uint32_t gaps() const { return gaps_; }

  // Hands the ring back. A later write claims another.
  void Retire();

  // In a forked child, where the ring is not mapped.
  void Forget();

 private:
  static constexpr int kPrefetchWords = 32;

  void SetBusy(bool busy) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    busy_.store(busy, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }

  bool HasRoom(uint32_t words) const {
    return words <= room_ && region_ == gate.region.load(std::memory_order_relaxed);
  }

  void Advance(uint32_t words) {
    // The daemon's core read these lines last, and torch's next atomic waits for our stores.
    __builtin_prefetch(cursor_ + kPrefetchWords, /*rw=*/1);
    cursor_ += words;
    room_ -= words;
    head_ += words;
    ring_->head.store(head_, std::memory_order_release);
  }

  bool MakeRoom(uint32_t words, IfDropped dropped);
  bool ClaimRing(abi::Region* region);
  bool MoveToNewChunk();
  uint32_t RoomInChunk() const;

  abi::Word* cursor_ = nullptr;
  uint32_t room_ = 0;  // 0 while a gap is owed, which sends every write through MakeRoom
  std::atomic<bool> busy_ = false;
  bool owes_gap_ = false;
  uint32_t gaps_ = 0;
  uint64_t head_ = 0;
  abi::RingControl* ring_ = nullptr;
  abi::Region* region_ = nullptr;
};

// Initial-exec: the default model can allocate on first use, and costs a call on every use.
#define TRACERD_THREAD_LOCAL [[gnu::tls_model("initial-exec")]] constinit thread_local

TRACERD_THREAD_LOCAL inline RingWriter this_thread_ring;

// Arranges that a thread's exit retires its ring. Call once, before the first write.
void RetireRingsAtThreadExit();

}  // namespace tracerd::agent
