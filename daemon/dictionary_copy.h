// The daemon's private copy of an agent's dictionary, and its translation into one trace's ids.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "proto/shm_abi.h"
#include "trace/model/trace_builder.h"

namespace tracerd {

class DictionaryCopy {
 public:
  void CatchUp(const abi::Region& region);

  // Nothing if `id` is not an entry of that kind.
  std::optional<std::string_view> Find(uint32_t id, abi::EntryKind kind) const;
  std::string_view Name(uint32_t id) const;
  size_t words() const { return words_.size(); }

 private:
  std::vector<abi::Word> words_;
};

class IdTranslator {
 public:
  IdTranslator(const DictionaryCopy& dictionary, TraceBuilder& trace)
      : dictionary_(dictionary), trace_(trace) {}

  StringId Name(uint32_t id) {
    if (id < known_.size() && known_[id].name != 0) [[likely]] {
      return known_[id].name;
    }
    return AddName(id);
  }
  FrameId Stack(uint64_t id);

  const DictionaryCopy& dictionary() const { return dictionary_; }

 private:
  struct Known {
    StringId name = 0;
    FrameId stack = 0;
  };

  StringId AddName(uint32_t id);

  const DictionaryCopy& dictionary_;
  TraceBuilder& trace_;
  std::vector<Known> known_;
};

}  // namespace tracerd
