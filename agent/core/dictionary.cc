#include "agent/core/dictionary.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <mutex>
#include <new>

#include "agent/core/gate.h"
#include "agent/core/guest.h"

namespace tracerd::agent::dictionary {
namespace {

using abi::Word;

constexpr Word kOdd = 0x9e3779b97f4a7c15;
constexpr int kAddressBits = 10;
constexpr uint32_t kFirstSlots = 1024;
constexpr uint32_t kMaxEntries = 1U << 18;

// Open addressing over entry ids, at most half full. It starts small so that the names in use
// share a few cache lines. An outgrown table is left in place for those still reading it.
struct Table {
  uint32_t mask;
  std::atomic<uint32_t>* slots;
  const Table* outgrown;
};

std::array<Word, abi::kDictionaryWords> words;
std::array<std::atomic<uint32_t>, kFirstSlots> first_slots;
constinit Table first_table{kFirstSlots - 1, first_slots.data(), nullptr};
constinit std::atomic<const Table*> table{&first_table};
std::atomic<bool> full;

// An op's name usually stays at one address. That is only a hint: the text is always compared.
std::array<std::atomic<uint32_t>, 1U << kAddressBits> last_at_address;

std::mutex append_lock;
uint32_t used_words = 1;  // id 0 means none
uint32_t entries = 0;
abi::Region* published = nullptr;

Word Load(const char* bytes) {
  Word word = 0;
  std::memcpy(&word, bytes, sizeof(word));
  return word;
}

// The last eight bytes, or all of a shorter text.
Word LastWord(std::string_view text) {
  if (text.size() >= sizeof(Word)) return Load(text.end() - sizeof(Word));
  Word word = 0;
  for (const char byte : text) word = word << 8 | static_cast<uint8_t>(byte);
  return word;
}

// Written out because op names are short: calls to a library's hash and memcmp cost more.
uint32_t Hash(std::string_view text) {
  Word hash = text.size();
  for (size_t at = 0; at + sizeof(Word) < text.size(); at += sizeof(Word)) {
    hash = (hash ^ Load(text.data() + at)) * kOdd;
    hash ^= hash >> 32;
  }
  hash = (hash ^ LastWord(text)) * kOdd;
  return ((hash ^ hash >> 32) * kOdd) >> 32;
}

std::string_view BytesAt(uint32_t id) {
  return {reinterpret_cast<const char*>(&words[id + 1]), abi::BytesOfEntry(words[id])};
}

bool Matches(uint32_t id, Word entry, std::string_view text) {
  if (words[id] != entry) return false;
  const std::string_view stored(BytesAt(id).data(), text.size());
  for (size_t at = 0; at + sizeof(Word) < text.size(); at += sizeof(Word)) {
    if (Load(stored.data() + at) != Load(text.data() + at)) return false;
  }
  return LastWord(stored) == LastWord(text);
}

[[gnu::always_inline]] inline uint32_t Find(Word entry, std::string_view text) {
  const Table& current = *table.load(std::memory_order_acquire);
  for (uint32_t slot = Hash(text);; ++slot) {
    const uint32_t id = current.slots[slot & current.mask].load(std::memory_order_acquire);
    if (id == 0 || Matches(id, entry, text)) return id;
  }
}

void Insert(const Table& into, uint32_t id) {
  uint32_t slot = Hash(BytesAt(id));
  while (into.slots[slot & into.mask].load(std::memory_order_relaxed) != 0) ++slot;
  into.slots[slot & into.mask].store(id, std::memory_order_release);
}

bool MakeRoomInTable() {
  const Table* old = table.load(std::memory_order_relaxed);
  if (entries < (old->mask + 1) / 2) return true;
  const uint32_t size = (old->mask + 1) * 2;
  auto* slots = new (std::nothrow) std::atomic<uint32_t>[size]();
  const auto* bigger = new (std::nothrow) Table{size - 1, slots, old};
  if (slots == nullptr || bigger == nullptr) {
    delete[] slots;
    delete bigger;
    return false;
  }
  for (uint32_t slot = 0; slot <= old->mask; ++slot) {
    if (const uint32_t id = old->slots[slot].load(std::memory_order_relaxed)) Insert(*bigger, id);
  }
  table.store(bigger, std::memory_order_release);
  return true;
}

void PublishFrom(uint32_t first_word) {
  // The gate is empty in a child that skipped the fork handlers, where `published` is unmapped.
  if (published == nullptr || gate.region.load(std::memory_order_relaxed) == nullptr) return;
  std::copy(words.begin() + first_word, words.begin() + used_words,
            published->dictionary.begin() + first_word);
  published->header.dictionary_words.store(used_words, std::memory_order_release);
}

uint32_t Refuse() {
  if (abi::Region* region = gate.region.load(std::memory_order_acquire)) {
    region->header.names_refused.fetch_add(1, std::memory_order_relaxed);
  }
  return 0;
}

[[gnu::noinline]] uint32_t Append(Word entry, std::string_view text) {
  if (full.load(std::memory_order_relaxed)) return Refuse();
  const ErrnoSaver saver;
  const std::lock_guard lock(append_lock);
  if (const uint32_t id = Find(entry, text)) return id;
  const size_t size = 1 + abi::WordsFor(text.size() + 1);  // with an ending zero
  if (used_words + size >= words.size() || entries == kMaxEntries || !MakeRoomInTable()) {
    full.store(true, std::memory_order_relaxed);
    return Refuse();
  }
  const uint32_t id = used_words;
  words[id] = entry;
  text.copy(reinterpret_cast<char*>(&words[id + 1]), text.size());
  used_words += size;
  ++entries;
  PublishFrom(id);
  Insert(*table.load(std::memory_order_relaxed), id);
  return id;
}

uint32_t Intern(abi::EntryKind kind, std::string_view text) {
  const Word entry = abi::PackEntry(kind, text.size());
  const uint32_t id = Find(entry, text);
  return id != 0 ? id : Append(entry, text);
}

template <typename Entry>
uint32_t InternStruct(abi::EntryKind kind, const Entry& entry) {
  return Intern(kind, {reinterpret_cast<const char*>(&entry), sizeof(entry)});
}

}  // namespace

uint32_t InternName(std::string_view text) {
  return Intern(abi::EntryKind::kName, text.substr(0, abi::kMaxNameBytes));
}

uint32_t InternCString(const char* text) {
  const size_t slot = reinterpret_cast<uintptr_t>(text) * kOdd >> (64 - kAddressBits);
  uint32_t id = last_at_address[slot].load(std::memory_order_acquire);
  if (id == 0 || std::strcmp(text, BytesAt(id).data()) != 0) {
    id = InternName(text);
    last_at_address[slot].store(id, std::memory_order_release);
  }
  return id;
}

uint32_t InternFrame(const abi::FrameEntry& frame) {
  return InternStruct(abi::EntryKind::kFrame, frame);
}

uint32_t InternModule(const abi::ModuleEntry& module) {
  return InternStruct(abi::EntryKind::kModule, module);
}

uint32_t InternHandle(const abi::HandleEntry& handle) {
  return InternStruct(abi::EntryKind::kHandle, handle);
}

uint32_t InternDevice(const abi::DeviceEntry& device) {
  return InternStruct(abi::EntryKind::kDevice, device);
}

uint32_t InternThreadName(const abi::ThreadNameEntry& thread) {
  return InternStruct(abi::EntryKind::kThreadName, thread);
}

uint32_t InternDeclaration(const abi::DeclarationEntry& declaration) {
  return InternStruct(abi::EntryKind::kDeclaration, declaration);
}

uint32_t InternTasks(std::span<const abi::TasksEntry> tasks) {
  const std::string_view bytes(reinterpret_cast<const char*>(tasks.data()), tasks.size_bytes());
  return Intern(abi::EntryKind::kTasks, bytes.substr(0, abi::kMaxNameBytes));
}

void PublishTo(abi::Region* region) {
  const std::lock_guard lock(append_lock);
  published = region;
  PublishFrom(0);
}

void LockForFork() { append_lock.lock(); }

void UnlockInParent() { append_lock.unlock(); }

void UnlockInChild() {
  published = nullptr;
  append_lock.unlock();
}

}  // namespace tracerd::agent::dictionary
