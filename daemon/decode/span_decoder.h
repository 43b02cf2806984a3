// Turns the begins and ends of ops and user spans into events.
#pragma once

#include <optional>
#include <vector>

#include "daemon/decode/graph_values.h"
#include "daemon/decode/library_ranges.h"
#include "daemon/decode/process_threads.h"
#include "proto/views.h"

namespace tracerd::decode {

class SpanDecoder {
 public:
  SpanDecoder(DecodeContext& context, ProcessThreads& threads)
      : context_(context), threads_(threads), graph_(context.ids.dictionary()) {}

  // Arguments may take room in proportion to the records that they come from.
  void AllowArgsFor(Record words);
  // Takes the ops with nothing unusual about them, which most are, and returns what follows.
  Record DecodePlainOps(ThreadDecoder& thread, Record words);
  // `attributes` is the kAttributes record before it, if there is one. False if it is malformed.
  bool Begin(const RingOwner& owner, Record record, Record attributes = {});
  void End(const RingOwner& owner, Record record);
  void Values(const RingOwner& owner, Record record);
  void Flush() { library_ranges_.Flush(); }

 private:
  static constexpr int64_t kMostArgsBytes = 16 << 20;

  bool Wants(abi::Word head) const;
  // Null if that name of the dictionary is no view's.
  const ViewOp* ViewNamed(uint32_t name);
  bool IsUnwantedView(ThreadDecoder& thread, Record begin);
  [[gnu::always_inline]] inline void SetOrigin(ThreadDecoder& thread, model::Event& event,
                                               uint64_t stack_id);
  model::StringId EngineSpanName(uint32_t node_name);
  void MarkBackward(ThreadDecoder& thread, model::Event& node, uint32_t name);
  template <typename Format>
  uint32_t InternArgs(ThreadDecoder& thread, std::string_view key, Format format);
  uint32_t AttributeArgs(ThreadDecoder& thread, Record record);
  bool AddInputs(ThreadDecoder& thread, uint8_t flags, Record inputs, model::Event& event);
  uint32_t GraphArgs(ThreadDecoder& thread, uint32_t args, bool are_outputs);

  DecodeContext& context_;
  ProcessThreads& threads_;
  GraphFormatter graph_;
  LibraryRanges library_ranges_{context_};
  int64_t args_bytes_left_ = kMostArgsBytes;
  std::string args_key_;
  model::ArgsBuilder graph_args_;
  absl::flat_hash_map<model::StringId, model::StringId> engine_span_names_;
  std::vector<std::optional<const ViewOp*>> views_;  // by StringId
  uint64_t last_id_ = 0;
};

}  // namespace tracerd::decode
