// A process's threads while they are decoded, and the spans that one begins and another ends.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "daemon/decode/ring_reader.h"
#include "daemon/decode/search_budget.h"
#include "daemon/decode/thread_decoder.h"

namespace tracerd::decode {

class ProcessThreads {
 public:
  explicit ProcessThreads(DecodeContext& context) : context_(context) {}

  ThreadDecoder* Find(uint32_t ring) const {
    return ring < threads_.size() ? threads_[ring].get() : nullptr;
  }
  ThreadDecoder& For(const RingOwner& owner) {
    ThreadDecoder* known = Find(owner.ring);
    return known != nullptr ? *known : AddThread(owner);
  }
  // Past the budget, no span stays open.
  void ChargeSearch(size_t spans) {
    if (!budget_.Spend(spans)) CutAllOpenSpans();
  }
  // It is kept for two passes, and a pass reads no more than the rings hold.
  void KeepUnmatchedEnd(uint64_t key, int64_t time) {
    unmatched_ends_.push_back({key, time, false});
  }
  void MatchEndsAcrossThreads();
  void OnExit(uint32_t ring);
  void Flush();
  // Call before the last Flush.
  void Finish();

 private:
  struct UnmatchedEnd {
    uint64_t key;
    int64_t time;
    bool is_second_try;
  };

  ThreadDecoder& AddThread(const RingOwner& owner);
  std::vector<ThreadDecoder*> ThreadsWithOpenSpans() const;
  void CutAllOpenSpans();
  static bool MatchOnAnyThread(const UnmatchedEnd& end, std::span<ThreadDecoder* const> threads);

  DecodeContext& context_;
  SearchBudget budget_;
  std::vector<std::unique_ptr<ThreadDecoder>> threads_;  // by ring
  // Ended, but with open spans that another thread may yet end.
  std::vector<std::unique_ptr<ThreadDecoder>> ended_threads_;
  std::vector<UnmatchedEnd> unmatched_ends_;
};

}  // namespace tracerd::decode
