// Turns one process's ring records into one capture's events. The records are a private copy, but
// their content is untrusted.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "daemon/decode_context.h"
#include "daemon/device_decoder.h"
#include "daemon/ring_reader.h"
#include "trace/model/thread_timeline.h"

namespace tracerd {

class RecordDecoder {
 public:
  explicit RecordDecoder(DecodeContext& context) : context_(context), device_(context) {}

  void UpdateWindow() { device_.UpdateWindow(); }
  // False if a record is malformed. It and the rest of `words` are then skipped.
  bool Decode(const RingOwner& owner, std::span<const abi::Word> words);
  // Call after each pass over the process's rings.
  void MatchEndsAcrossThreads();
  void OnThreadExit(uint32_t ring);

  // Hands over the blocks that are not yet full.
  void Flush();
  void Finish();

 private:
  struct UnmatchedEnd {
    uint64_t key;
    int64_t time;
    bool is_second_try;
  };

  ThreadTimeline* FindThread(uint32_t ring) const {
    return ring < threads_.size() ? threads_[ring].get() : nullptr;
  }
  ThreadTimeline& ThreadFor(const RingOwner& owner) {
    ThreadTimeline* known = FindThread(owner.ring);
    return known != nullptr ? *known : AddThread(owner);
  }
  ThreadTimeline& AddThread(const RingOwner& owner);
  bool DecodeRare(const RingOwner& owner, std::span<const abi::Word> record);
  bool Begin(const RingOwner& owner, std::span<const abi::Word> record);
  void End(const RingOwner& owner, std::span<const abi::Word> record);
  void Step(const RingOwner& owner, std::span<const abi::Word> record);
  void Gap(const RingOwner& owner, uint64_t stamp);
  void AddInstant(const RingOwner& owner, uint64_t stamp, Event event);
  StringId EngineSpanName(uint32_t node_name);
  bool Wants(uint8_t flags) const;
  bool MatchOnAnyThread(const UnmatchedEnd& end);
  void Seal(ThreadTimeline& thread);

  DecodeContext& context_;
  DeviceDecoder device_;
  std::vector<std::unique_ptr<ThreadTimeline>> threads_;  // by ring
  // Ended, but with open spans that another thread may yet end.
  std::vector<std::unique_ptr<ThreadTimeline>> ended_threads_;
  std::vector<UnmatchedEnd> unmatched_ends_;
  absl::flat_hash_map<StringId, StringId> engine_span_names_;
  uint64_t last_id_ = 0;
  StepRule step_rule_ = StepRule::kNone;
};

}  // namespace tracerd
