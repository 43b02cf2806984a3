// Turns one process's ring records into one capture's events. The records are a private copy, but
// their content is untrusted.
#pragma once

#include "daemon/decode/call_decoder.h"
#include "daemon/decode/gpu/device_decoder.h"
#include "daemon/decode/process_threads.h"
#include "daemon/decode/serving_decoder.h"
#include "daemon/decode/span_decoder.h"

namespace tracerd::decode {

class RecordDecoder {
 public:
  explicit RecordDecoder(DecodeContext& context) : context_(context) {}

  DeviceDecoder& device() { return device_; }
  const DeviceDecoder& device() const { return device_; }
  void UpdateWindow() { device_.UpdateWindow(); }
  // False if a record is malformed. It and the rest of `words` are then skipped. A record of an
  // unknown kind is skipped alone, and counted in the context.
  bool Decode(const RingOwner& owner, Record words);
  // Call after each pass over the process's rings.
  void MatchEndsAcrossThreads() { threads_.MatchEndsAcrossThreads(); }
  void OnThreadExit(const RingOwner& owner);

  // Hands over the blocks that are not yet full.
  void Flush();
  void Finish();

 private:
  bool DecodeRare(const RingOwner& owner, Record record);
  bool DecodeServing(const RingOwner& owner, Record record, Record attributes = {});
  bool DecodeDevice(const RingOwner& owner, Record record);
  bool SkipUnknown() {
    ++context_.unknown_records;
    return true;
  }
  // `words` starts with a whole kAttributes record. Returns the length of that and of the next,
  // or 0 if they are malformed.
  uint32_t BeginWithAttributes(const RingOwner& owner, Record words);
  bool InstantOrCounter(const RingOwner& owner, Record record);
  bool Call(const RingOwner& owner, Record record);
  void Running(const RingOwner& owner, Record record);
  void Memory(const RingOwner& owner, const abi::MemoryRecord& memory);
  void Step(const RingOwner& owner, Record record);
  void Gap(const RingOwner& owner, uint64_t stamp);
  void AddInstant(const RingOwner& owner, uint64_t stamp, model::Event event);

  DecodeContext& context_;
  ProcessThreads threads_{context_};
  SpanDecoder spans_{context_, threads_};
  CallDecoder calls_{context_};
  ServingDecoder serving_{context_};
  DeviceDecoder device_{context_};
  model::StringId memory_name_ = 0;
  StepRule step_rule_ = StepRule::kNone;
};

}  // namespace tracerd::decode
