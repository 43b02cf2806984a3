#include "daemon/decode/dictionary_copy.h"

#include <algorithm>

#include "trace/model/origin_text.h"

namespace tracerd::decode {

void DictionaryCopy::CatchUp(const RegionView& region) {
  const std::span<const abi::Word> shared = region.dictionary();
  const size_t published = std::min<size_t>(
      region.header().dictionary_words.load(std::memory_order_acquire), shared.size());
  if (published <= words_.size()) return;
  words_.insert(words_.end(), shared.begin() + words_.size(), shared.begin() + published);
  starts_entry_.resize(words_.size());
  for (; next_entry_ < words_.size();
       next_entry_ += 1 + abi::WordsFor(size_t{abi::BytesOfEntry(words_[next_entry_])} + 1)) {
    starts_entry_[next_entry_] = true;
    Index(next_entry_);
  }
}

void DictionaryCopy::Index(uint32_t id) {
  switch (const abi::EntryKind kind = abi::KindOfEntry(words_[id])) {
    case abi::EntryKind::kName:
    case abi::EntryKind::kFrame:
    case abi::EntryKind::kModule:
    case abi::EntryKind::kTasks:
      return;  // records name these by their ids
    case abi::EntryKind::kHandle:
      if (const auto entry = FindAs<abi::HandleEntry>(id, kind)) handles_[entry->handle] = *entry;
      return;
    case abi::EntryKind::kDevice:
      if (const auto device = FindAs<abi::DeviceEntry>(id, kind)) devices_[device->index] = *device;
      return;
    case abi::EntryKind::kThreadName:
      if (const auto thread = FindAs<abi::ThreadNameEntry>(id, kind))
        thread_names_[thread->tid] = thread->name;
      return;
    case abi::EntryKind::kDeclaration:
      if (const auto entry = FindAs<abi::DeclarationEntry>(id, kind))
        declarations_.push_back(*entry);
      return;
  }
  ++unknown_entries_;
}

const abi::DeviceEntry* DictionaryCopy::FindDevice(uint32_t index) const {
  const auto found = devices_.find(index);
  return found != devices_.end() ? &found->second : nullptr;
}

const abi::HandleEntry* DictionaryCopy::FindHandle(int64_t handle) const {
  const auto found = handles_.find(handle);
  return found != handles_.end() ? &found->second : nullptr;
}

std::optional<std::string_view> DictionaryCopy::Find(uint32_t id, abi::EntryKind kind) const {
  if (id >= words_.size() || !starts_entry_[id] || abi::KindOfEntry(words_[id]) != kind)
    return std::nullopt;
  const size_t bytes = abi::BytesOfEntry(words_[id]);
  if (bytes > abi::kMaxNameBytes || abi::WordsFor(bytes) >= words_.size() - id) return std::nullopt;
  return std::string_view(reinterpret_cast<const char*>(words_.data() + id + 1), bytes);
}

std::string_view DictionaryCopy::Name(uint32_t id) const {
  return Find(id, abi::EntryKind::kName).value_or("(unnamed)");
}

model::StringId IdTranslator::AddName(uint32_t id) {
  const model::StringId name = trace_.Intern(dictionary_.Name(id));
  known_.resize(dictionary_.words());
  if (id < known_.size()) known_[id].name = name;
  return name;
}

StackFacts IdTranslator::AddStack(uint64_t id) {
  known_.resize(dictionary_.words());
  std::vector<std::pair<uint32_t, abi::FrameEntry>> unknown;
  while (id < known_.size() && known_[id].stack == 0) {
    const auto entry = dictionary_.FindAs<abi::FrameEntry>(id, abi::EntryKind::kFrame);
    if (!entry || entry->caller >= id) break;  // a caller comes first, so there is no cycle
    unknown.emplace_back(id, *entry);
    id = entry->caller;
  }
  StackFacts stack = stacks_[id < known_.size() ? known_[id].stack : 0];
  for (auto frame = unknown.rbegin(); frame != unknown.rend(); ++frame) {
    known_[frame->first].stack = stacks_.size();
    stacks_.push_back(stack = Extend(stack, frame->second));
  }
  return stack;
}

StackFacts IdTranslator::Extend(StackFacts stack, const abi::FrameEntry& entry) {
  const auto text = [&](uint32_t id) { return id != 0 ? dictionary_.Name(id) : ""; };
  if (entry.role == model::FrameRole::kModules) {
    stack.modules = entry.function;
  } else if (entry.role == model::FrameRole::kNode) {
    const std::string name(text(entry.function));
    stack.node_name = name.empty() ? 0 : trace_.Intern("## " + name + " ##");
    stack.frame = trace_.With([&](model::TraceBuilder& trace) {
      return model::InternNode(trace, stack.frame, name, text(entry.file));
    });
    stack.node = name.empty() ? 0 : stack.frame;
  } else {
    const model::FrameRole role =
        entry.role == model::FrameRole::kUser ? entry.role : model::FrameRole::kLibrary;
    stack.frame = trace_.Intern(model::Frame{
        stack.frame, Name(entry.file), trace_.Intern(text(entry.function)), entry.line, role});
  }
  return stack;
}

model::ModuleId IdTranslator::ModuleOf(const StackFacts& stack, model::ModuleId called) {
  const auto [known, is_new] = modules_.try_emplace(std::pair(stack.modules, called));
  if (is_new) {
    known->second = trace_.With([&](model::TraceBuilder& trace) {
      return model::InternModules(trace, called, dictionary_.Name(stack.modules));
    });
  }
  return known->second;
}

}  // namespace tracerd::decode
