// Turns one process's CUPTI records, which come late and in any order, into events.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "daemon/decode_context.h"
#include "trace/model/block_builder.h"

namespace tracerd {

class DeviceDecoder {
 public:
  explicit DeviceDecoder(DecodeContext& context) : context_(context) {}

  void AddCall(abi::Word head, const abi::CallRecord& call);
  void AddWork(abi::Word head, const abi::DeviceRecord& work);
  // Call when the window has opened or closed.
  void UpdateWindow();
  void Flush();
  void Finish();

 private:
  bool ToInterval(uint64_t start, uint64_t end, Event& event) const;
  void StoreWork(abi::Word head, const abi::DeviceRecord& work, Event event);
  StringId DemangledName(uint32_t id);
  void Append(BlockBuilder& block, const Event& event);

  DecodeContext& context_;
  int64_t opened_ = kMaxTime;
  int64_t closed_ = kMaxTime;
  std::map<uint32_t, BlockBuilder> calls_by_tid_;
  std::map<std::pair<uint32_t, uint32_t>, BlockBuilder> streams_;
  absl::flat_hash_map<uint32_t, StringId> demangled_;

  // The device runs behind the host, so work that starts after the window may have been launched
  // inside it. That is known only once the calls have arrived.
  std::vector<std::pair<abi::Word, abi::DeviceRecord>> after_window_;
  int64_t last_call_start_ = -kMaxTime;
  uint32_t last_call_correlation_ = 0;
};

}  // namespace tracerd
