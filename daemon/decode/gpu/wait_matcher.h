// Finds what a wait for a CUDA event waited for: the event's last recording before it.
//
// That may be reported after the wait, from another thread's buffer, so waits are held for a while.
// CUPTI also reports a poll as a wait. Only its call tells it apart, and it is then left out.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>
#include <utility>
#include <vector>

#include "proto/shm_abi.h"

namespace tracerd::decode {

class WaitMatcher {
 public:
  struct Matched {
    abi::WaitRecord wait;
    std::optional<abi::WaitRecord> recording;
  };

  // False if too many are held.
  bool Add(const abi::WaitRecord& record);
  void AddPoll(uint32_t correlation);
  // Call once a round. Gives the waits that have been held long enough, or all.
  std::vector<Matched> Release(bool all);

 private:
  struct Held {
    abi::WaitRecord record;
    uint64_t round;
  };

  std::optional<abi::WaitRecord> RecordingBefore(const abi::WaitRecord& wait) const;

  std::vector<Held> waits_;
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, std::vector<Held>>
      recordings_;                                 // by context and event
  absl::flat_hash_map<uint32_t, uint64_t> polls_;  // the round, by correlation id
  size_t recording_count_ = 0;
  uint64_t round_ = 0;
};

}  // namespace tracerd::decode
