// The daemon's private copy of an agent's dictionary, and its translation into one trace's ids.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "daemon/decode/region_view.h"
#include "daemon/decode/shared_trace.h"
#include "trace/store/block_io.h"

namespace tracerd::decode {

class DictionaryCopy {
 public:
  void CatchUp(const RegionView& region);

  // Nothing if `id` is not an entry of that kind.
  std::optional<std::string_view> Find(uint32_t id, abi::EntryKind kind) const;
  template <typename Entry>
  std::optional<Entry> FindAs(uint32_t id, abi::EntryKind kind) const {
    return store::trd::FromBytes<Entry>(Find(id, kind).value_or(""));
  }
  std::string_view Name(uint32_t id) const;
  const abi::HandleEntry* FindHandle(int64_t handle) const;
  const abi::DeviceEntry* FindDevice(uint32_t index) const;
  const std::map<uint32_t, uint32_t>& thread_names() const { return thread_names_; }
  // In the order in which they were made.
  const std::vector<abi::DeclarationEntry>& declarations() const { return declarations_; }
  size_t words() const { return words_.size(); }
  uint64_t unknown_entries() const { return unknown_entries_; }

 private:
  void Index(uint32_t id);

  std::vector<abi::Word> words_;
  // An id that points into an entry names nothing, or 8 MiB could hold 16 GiB of names.
  std::vector<bool> starts_entry_;
  size_t next_entry_ = 1;
  uint64_t unknown_entries_ = 0;
  std::map<uint32_t, abi::DeviceEntry> devices_;
  std::map<uint32_t, uint32_t> thread_names_;
  std::vector<abi::DeclarationEntry> declarations_;
  absl::flat_hash_map<int64_t, abi::HandleEntry> handles_;
};

// What an agent's stack comes to in a trace.
struct StackFacts {
  model::FrameId frame = 0;
  model::FrameId node = 0;        // the same for all that one call of a named FX node runs
  uint32_t modules = 0;           // the dictionary's text of the innermost kModules frame
  model::StringId node_name = 0;  // "## name ##"
};

class IdTranslator {
 public:
  IdTranslator(const DictionaryCopy& dictionary, SharedTrace trace)
      : dictionary_(dictionary), trace_(trace) {}

  model::StringId Name(uint32_t id) {
    if (id < known_.size() && known_[id].name != 0) [[likely]] {
      return known_[id].name;
    }
    return AddName(id);
  }
  StackFacts Stack(uint64_t id) {
    if (id < known_.size() && known_[id].stack != 0) [[likely]] {
      return stacks_[known_[id].stack];
    }
    return AddStack(id);
  }
  // The module that the stack names, inside the one that was called.
  model::ModuleId ModuleOf(const StackFacts& stack, model::ModuleId called);

  const DictionaryCopy& dictionary() const { return dictionary_; }

 private:
  struct Known {
    model::StringId name = 0;
    uint32_t stack = 0;  // in stacks_
  };

  model::StringId AddName(uint32_t id);
  StackFacts AddStack(uint64_t id);
  StackFacts Extend(StackFacts stack, const abi::FrameEntry& entry);

  const DictionaryCopy& dictionary_;
  SharedTrace trace_;
  std::vector<Known> known_;
  std::vector<StackFacts> stacks_ = {StackFacts{}};
  absl::flat_hash_map<std::pair<uint32_t, model::ModuleId>, model::ModuleId> modules_;
};

}  // namespace tracerd::decode
