#include "agent/python/known_code.h"

#include <pthread.h>

#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "agent/python/interpreter.h"

namespace tracerd::agent::python {
namespace {

std::array<std::atomic<uint64_t>, 1024> cached_code;  // a one-hash Bloom filter
void (*free_code)(void* code);

// Threads without the GIL read it. No other lock is taken inside this one.
std::mutex origins_lock;
auto& origins_by_code = *new std::unordered_map<void*, void*>;

struct Directory {
  std::string prefix;
  bool is_library;
  const Directory* next;
};
std::atomic<const Directory*> directories;
auto& import_roots = *new std::vector<std::string>;

struct FilterBit {
  std::atomic<uint64_t>& word;
  uint64_t mask;
};

FilterBit FilterBitOf(void* code) {
  const uint64_t hash = reinterpret_cast<uint64_t>(code) * kOdd >> 48;
  return {cached_code[hash / 64], uint64_t{1} << hash % 64};
}

void ForgetOrigins(void* code) {
  std::unique_lock held(origins_lock);
  const auto entry = origins_by_code.extract(code);
  held.unlock();
  if (entry) api.drop_reference(entry.mapped());
}

void OnCodeFreed(void* code) {
  const FilterBit bit = FilterBitOf(code);
  if ((bit.word.load(std::memory_order_relaxed) & bit.mask) != 0) {
    cache_seed += kOdd;
    ForgetOrigins(code);
  }
  free_code(code);
}

}  // namespace

void WatchCodeObjects() {
  if (free_code != nullptr) return;  // An embedded Python may be initialised more than once.
  free_code = std::exchange(Field<void (*)(void*)>(api.code_type, abi::kTypeDealloc), OnCodeFreed);
  const auto unlock = [] { origins_lock.unlock(); };
  pthread_atfork([] { origins_lock.lock(); }, unlock, unlock);
}

void MarkCached(void* code) {
  const FilterBit bit = FilterBitOf(code);
  bit.word.fetch_or(bit.mask, std::memory_order_relaxed);
}

void DescribeGeneratedCode(void* code, void* origins) {
  MarkCached(code);
  const std::lock_guard held(origins_lock);
  // Never replaced, since a thread may be reading it.
  if (origins_by_code.try_emplace(code, origins).second) api.add_reference(origins);
}

void* OriginsOf(void* code) {
  const std::lock_guard held(origins_lock);
  const auto known = origins_by_code.find(code);
  return known != origins_by_code.end() ? known->second : nullptr;
}

void ClassifyDirectory(std::string_view dir, bool is_library) {
  directories = new Directory{std::string(dir), is_library, directories.load()};
  cache_seed += kOdd;
}

bool IsLibraryFile(std::string_view path) {
  const Directory* best = nullptr;
  for (const Directory* dir = directories.load(); dir != nullptr; dir = dir->next) {
    if (path.starts_with(dir->prefix) &&
        (best == nullptr || dir->prefix.size() > best->prefix.size())) {
      best = dir;
    }
  }
  return best != nullptr && best->is_library;
}

void AddImportRoot(std::string_view dir) { import_roots.emplace_back(dir); }

std::string_view TrimPath(std::string_view path) {
  size_t longest = 0;
  const auto consider = [&](std::string_view dir) {
    if (dir.empty()) return;
    while (dir.ends_with('/')) dir.remove_suffix(1);
    if (path.starts_with(dir) && path.substr(dir.size()).starts_with('/')) {
      longest = std::max(longest, dir.size() + 1);
    }
  };
  for (const std::string& dir : import_roots) consider(dir);
  void* sys_path = api.sys_attribute("path");
  const ssize_t count = sys_path != nullptr ? api.list_size(sys_path) : 0;
  if (count < 0) api.clear_error();
  TextBuffer buffer;
  for (ssize_t i = 0; i < count; ++i) {
    void* dir = api.list_item(sys_path, i);
    if (IsA(dir, api.text_type)) consider(ToUtf8(dir, buffer));
  }
  return path.substr(longest);
}

}  // namespace tracerd::agent::python
