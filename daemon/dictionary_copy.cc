#include "daemon/dictionary_copy.h"

#include <algorithm>

#include "trace/store/block_io.h"

namespace tracerd {

void DictionaryCopy::CatchUp(const abi::Region& region) {
  const size_t published = std::min(region.header.dictionary_words.load(std::memory_order_acquire),
                                    abi::kDictionaryWords);
  if (published <= words_.size()) return;
  words_.insert(words_.end(), region.dictionary.begin() + words_.size(),
                region.dictionary.begin() + published);
}

std::optional<std::string_view> DictionaryCopy::Find(uint32_t id, abi::EntryKind kind) const {
  if (id == 0 || id >= words_.size() || abi::KindOfEntry(words_[id]) != kind) return std::nullopt;
  const size_t bytes = abi::BytesOfEntry(words_[id]);
  if (bytes > abi::kMaxNameBytes || abi::WordsFor(bytes) >= words_.size() - id) return std::nullopt;
  return std::string_view(reinterpret_cast<const char*>(words_.data() + id + 1), bytes);
}

std::string_view DictionaryCopy::Name(uint32_t id) const {
  return Find(id, abi::EntryKind::kName).value_or("(unnamed)");
}

StringId IdTranslator::AddName(uint32_t id) {
  const StringId name = trace_.Intern(dictionary_.Name(id));
  known_.resize(dictionary_.words());
  if (id < known_.size()) known_[id].name = name;
  return name;
}

FrameId IdTranslator::Stack(uint64_t id) {
  if (id < known_.size() && known_[id].stack != 0) return known_[id].stack;
  known_.resize(dictionary_.words());
  std::vector<std::pair<uint32_t, abi::FrameEntry>> unknown;
  while (id < known_.size() && known_[id].stack == 0) {
    const auto entry =
        trd::FromBytes<abi::FrameEntry>(dictionary_.Find(id, abi::EntryKind::kFrame).value_or(""));
    if (!entry || entry->caller >= id) break;  // a caller comes first, so there is no cycle
    unknown.emplace_back(id, *entry);
    id = entry->caller;
  }
  FrameId stack = id < known_.size() ? known_[id].stack : 0;
  for (auto frame = unknown.rbegin(); frame != unknown.rend(); ++frame) {
    const abi::FrameEntry& entry = frame->second;
    stack =
        trace_.Intern(Frame{stack, Name(entry.file), Name(entry.function), entry.line, entry.role});
    known_[frame->first].stack = stack;
  }
  return stack;
}

}  // namespace tracerd
