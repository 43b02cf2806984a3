// Finds the work that was running on each stream at a forced flush.
//
// CUPTI gives such a record no end, and may give it no start, so it looks like those queued behind
// it. A stream runs its work in order: the oldest is the one, and it began no sooner than its
// launch and the end of the one before.
#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "proto/shm_abi.h"

namespace tracerd::agent::cupti {

class UnfinishedWork {
 public:
  struct Piece {
    abi::DeviceKind kind;
    uint32_t name;
    abi::DeviceRecord record;
  };
  struct Found {
    std::vector<Piece> running;
    uint64_t others = 0;  // queued, or ended without times
  };

  void NoteFinished(const abi::DeviceRecord& record);
  void NoteCall(const abi::CallRecord& call);
  // It was launched no sooner than `not_before`. All times are CLOCK_REALTIME's.
  void Add(const Piece& piece, uint64_t not_before) { pieces_.push_back({piece, not_before}); }
  // The running ones get a start, and `now` as their end.
  Found Take(uint64_t now);

 private:
  // A call, or the last work that a stream finished.
  struct Ending {
    uint32_t correlation = 0;
    uint64_t time = 0;
  };
  struct Added {
    Piece piece;
    uint64_t not_before;
  };

  uint64_t StartOf(const Added& added);

  std::unordered_map<uint64_t, Ending> streams_;
  std::array<Ending, 4096> recent_calls_{};
  size_t calls_ = 0;
  std::vector<Added> pieces_;
};

}  // namespace tracerd::agent::cupti
