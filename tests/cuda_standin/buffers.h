// The stand-in's side of the client's buffers: it fills several at once, and holds each back for a
// random time after its last kernel has ended. The caller holds the stand-in's lock, also during
// the client's callbacks, as the real library does.
#pragma once

#include <cupti_activity.h>

#include <cstdint>
#include <list>
#include <random>
#include <vector>

#include "tests/cuda_standin/devices.h"

namespace standin {

inline thread_local bool is_in_callback = false;

class Buffers {
 public:
  enum class Deliver { kFull, kFinished, kAll };

  CUpti_BuffersCallbackRequestFunc on_request = nullptr;
  CUpti_BuffersCallbackCompleteFunc on_complete = nullptr;
  bool survives_refusal = true;
  size_t dropped = 0;

  // Each `owner` fills a buffer of its own. The record is unfinished until the time `finished`.
  // False if it was dropped.
  bool Add(uint64_t owner, const void* record, size_t bytes, size_t stride, uint64_t finished);
  void DeliverDue(Deliver which, uint64_t now);
  bool empty() const { return lent_.empty(); }
  bool HasOneLentBefore(uint64_t time) const;

 private:
  struct Lent {
    uint64_t owner;
    uint8_t* data;
    size_t size;
    uint64_t lent_at;
    size_t used = 0;
    uint64_t due = 0;
    bool is_full = false;
    std::vector<std::pair<size_t, uint64_t>> finish_times;
  };

  Lent* BufferWithRoom(uint64_t owner, size_t stride);

  std::list<Lent> lent_;  // the newest first
  std::mt19937_64 random_{FromEnvironment("STANDIN_SEED", 1)};
  uint64_t drop_one_in_ = FromEnvironment("STANDIN_DROP_ONE_IN", 0);
  uint64_t longest_lag_ = FromEnvironment("STANDIN_LAG_MS", 150) * 1'000'000 + 1;
};

}  // namespace standin
