// Keeps the NVTX ranges that libraries such as NCCL put around their own calls apart from the
// user's spans, which would otherwise lose their kernels to them. They are stored only with `gpu`.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>
#include <span>
#include <vector>

#include "daemon/decode/decode_context.h"
#include "trace/model/block_builder.h"

namespace tracerd::decode {

class LibraryRanges {
 public:
  explicit LibraryRanges(DecodeContext& context) : context_(context) {}

  // Each returns whether the record was that of such a range.
  bool Begin(uint32_t tid, std::span<const abi::Word> record) {
    const model::StringId name = context_.ids.Name(abi::NameOf(record[0]));
    const bool is_the_users = name < owners_.size() && owners_[name] == Owner::kUser;
    return !is_the_users && BeginIfLibrarys(tid, name, record);
  }
  bool End(uint64_t key, int64_t time) { return !open_.empty() && EndIfOpen(key, time); }
  void Flush();

 private:
  enum class Owner : uint8_t { kUnknown, kUser, kLibrary };
  struct Open {
    int64_t start;
    model::StringId name;
    uint32_t tid;
  };

  bool BeginIfLibrarys(uint32_t tid, model::StringId name, std::span<const abi::Word> record);
  bool EndIfOpen(uint64_t key, int64_t time);

  DecodeContext& context_;
  std::vector<Owner> owners_;  // by name
  absl::flat_hash_map<uint64_t, Open> open_;
  std::map<uint32_t, model::BlockBuilder> blocks_by_tid_;
};

}  // namespace tracerd::decode
