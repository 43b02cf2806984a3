// What the agent knows about code objects, for as long as they live.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

namespace tracerd::agent::python {

// Call once, with the GIL.
void WatchCodeObjects();

// Frames are cached by a hash of addresses, and a freed code object's address can be reused. So
// freeing one that was passed to MarkCached changes this seed, which empties every such cache.
inline constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
inline std::atomic<uint64_t> cache_seed{kOdd};
void MarkCached(void* code);

inline uint64_t Mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * kOdd;
  return hash ^ hash >> 29;
}

// Marks `code` as generated. `origins` is a tuple with an item for each line, from 0: None, or the
// tuple (node name, stack_trace, modules) of strs. Call with the GIL.
void DescribeGeneratedCode(void* code, void* origins);
// Null if it is not generated. Good while the caller keeps `code` alive.
void* OriginsOf(void* code);

// Says whose code lies under `dir`; the longest match decides. Call with the GIL.
void ClassifyDirectory(std::string_view dir, bool is_library);
bool IsLibraryFile(std::string_view path);

// Paths are trimmed by the longest directory among these and sys.path. Call with the GIL.
void AddImportRoot(std::string_view dir);
std::string_view TrimPath(std::string_view path);

}  // namespace tracerd::agent::python
