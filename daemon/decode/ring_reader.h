// Drains one thread's ring into the daemon's private memory.
//
// The agent advances `head`; only we advance `tail`. The agent can rewrite any shared byte at any
// time, so we load `head` once, keep our own position, and hand out copies. A bad position closes
// this ring and no other.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "daemon/decode/region_view.h"

namespace tracerd::decode {

struct RingOwner {
  uint32_t ring = 0;
  uint32_t tid = 0;
  std::string thread_name;
};

class RingReader {
 public:
  RingReader(const RegionView& region, uint32_t index);

  // Fixes how far this pass will read, and returns how many words that is. `room` is what the pool
  // can hold besides the rings before this one; a ring that claims more runs in a circle.
  uint64_t LoadHead(uint64_t room = UINT64_MAX);
  // The next whole records, copied to `buffer`; empty once the head is reached.
  std::span<const abi::Word> CopyNext(abi::Chunk& buffer);
  // Events that the agent dropped since the last call.
  uint64_t TakeDropped();
  // Frees the ring if its thread has ended and all is read, and says so.
  bool ReleaseIfRetired();

  const RingOwner& owner() const { return owner_; }
  bool is_corrupt() const { return is_corrupt_; }

 private:
  void FreeChunk(uint32_t chunk);

  RegionView region_;
  abi::RingControl& shared_;
  RingOwner owner_;
  bool is_claimed_ = false;
  bool is_retired_ = false;
  bool is_corrupt_ = false;
  uint64_t head_ = 0;
  uint64_t tail_ = 0;
  uint32_t chunk_ = 0;
  uint64_t dropped_seen_ = 0;
};

}  // namespace tracerd::decode
