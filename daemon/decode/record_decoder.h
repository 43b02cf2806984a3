// Turns one process's ring records into one capture's events. The records are a private copy, but
// their content is untrusted.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "daemon/decode/call_decoder.h"
#include "daemon/decode/device_decoder.h"
#include "daemon/decode/graph_values.h"
#include "daemon/decode/library_ranges.h"
#include "daemon/decode/ring_reader.h"
#include "daemon/decode/search_budget.h"
#include "daemon/decode/serving_decoder.h"
#include "daemon/decode/thread_decoder.h"
#include "proto/views.h"

namespace tracerd::decode {

class RecordDecoder {
 public:
  explicit RecordDecoder(DecodeContext& context)
      : context_(context), device_(context), calls_(context), graph_(context.ids.dictionary()) {}

  DeviceDecoder& device() { return device_; }
  const DeviceDecoder& device() const { return device_; }
  void UpdateWindow() { device_.UpdateWindow(); }
  // False if a record is malformed. It and the rest of `words` are then skipped. A record of an
  // unknown kind is skipped alone, and counted in the context.
  bool Decode(const RingOwner& owner, std::span<const abi::Word> words);
  // Call after each pass over the process's rings.
  void MatchEndsAcrossThreads();
  void OnThreadExit(const RingOwner& owner);

  // Hands over the blocks that are not yet full.
  void Flush();
  void Finish();

 private:
  static constexpr int64_t kMostArgsBytes = 16 << 20;

  struct UnmatchedEnd {
    uint64_t key;
    int64_t time;
    bool is_second_try;
  };

  ThreadDecoder* FindThread(uint32_t ring) const {
    return ring < threads_.size() ? threads_[ring].get() : nullptr;
  }
  ThreadDecoder& ThreadFor(const RingOwner& owner) {
    ThreadDecoder* known = FindThread(owner.ring);
    return known != nullptr ? *known : AddThread(owner);
  }
  ThreadDecoder& AddThread(const RingOwner& owner);
  // Takes the ops with nothing unusual about them, which most are, and returns what follows.
  std::span<const abi::Word> DecodePlainOps(ThreadDecoder& thread,
                                            std::span<const abi::Word> words);
  bool DecodeRare(const RingOwner& owner, std::span<const abi::Word> record);
  bool DecodeServing(const RingOwner& owner, std::span<const abi::Word> record,
                     std::span<const abi::Word> attributes = {});
  bool DecodeDevice(const RingOwner& owner, std::span<const abi::Word> record);
  bool SkipUnknown() {
    ++context_.unknown_records;
    return true;
  }
  [[gnu::always_inline]] inline void SetOrigin(ThreadDecoder& thread, model::Event& event,
                                               uint64_t stack_id);
  void MarkBackward(ThreadDecoder& thread, model::Event& node, uint32_t name);
  // `attributes` is the kAttributes record before it, if there is one.
  bool Begin(const RingOwner& owner, std::span<const abi::Word> record,
             std::span<const abi::Word> attributes = {});
  // `words` starts with a whole kAttributes record. Returns the length of that and of the next,
  // or 0 if they are malformed.
  uint32_t BeginWithAttributes(const RingOwner& owner, std::span<const abi::Word> words);
  uint32_t AttributeArgs(ThreadDecoder& thread, std::span<const abi::Word> record);
  bool AddInputs(ThreadDecoder& thread, uint8_t flags, std::span<const abi::Word> inputs,
                 model::Event& event);
  bool InstantOrCounter(const RingOwner& owner, std::span<const abi::Word> record);
  void End(const RingOwner& owner, std::span<const abi::Word> record);
  bool Call(const RingOwner& owner, std::span<const abi::Word> record);
  void Running(const RingOwner& owner, std::span<const abi::Word> record);
  void Memory(const RingOwner& owner, const abi::MemoryRecord& memory);
  void Values(const RingOwner& owner, std::span<const abi::Word> record);
  template <typename Format>
  uint32_t InternArgs(ThreadDecoder& thread, std::string_view key, Format format);
  uint32_t GraphArgs(ThreadDecoder& thread, uint32_t args, bool are_outputs);
  void Step(const RingOwner& owner, std::span<const abi::Word> record);
  void Gap(const RingOwner& owner, uint64_t stamp);
  void AddInstant(const RingOwner& owner, uint64_t stamp, model::Event event);
  model::StringId EngineSpanName(uint32_t node_name);
  bool Wants(abi::Word head) const;
  // Null if that name of the dictionary is no view's.
  const ViewOp* ViewNamed(uint32_t name);
  bool IsUnwantedView(ThreadDecoder& thread, std::span<const abi::Word> begin);
  bool MatchOnAnyThread(const UnmatchedEnd& end, std::span<ThreadDecoder* const> threads);
  std::vector<ThreadDecoder*> ThreadsWithOpenSpans() const;
  // Past the budget, no span stays open.
  void ChargeSearch(size_t spans) {
    if (!budget_.Spend(spans)) CutAllOpenSpans();
  }
  void CutAllOpenSpans();

  DecodeContext& context_;
  DeviceDecoder device_;
  CallDecoder calls_;
  GraphFormatter graph_;
  LibraryRanges library_ranges_{context_};
  ServingDecoder serving_{context_};
  SearchBudget budget_;
  int64_t args_bytes_left_ = kMostArgsBytes;
  std::string args_key_;
  model::ArgsBuilder graph_args_;
  std::vector<std::unique_ptr<ThreadDecoder>> threads_;  // by ring
  // Ended, but with open spans that another thread may yet end.
  std::vector<std::unique_ptr<ThreadDecoder>> ended_threads_;
  std::vector<UnmatchedEnd> unmatched_ends_;
  absl::flat_hash_map<model::StringId, model::StringId> engine_span_names_;
  std::vector<std::optional<const ViewOp*>> views_;  // by StringId
  model::StringId memory_name_ = 0;
  uint64_t last_id_ = 0;
  StepRule step_rule_ = StepRule::kNone;
};

}  // namespace tracerd::decode
