// What each fuzzer defines, and the little that they share.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

// A finding that no sanitizer would see.
#define REQUIRE(condition) ::tracerd::fuzz::Require(condition, #condition, __FILE__, __LINE__)

namespace tracerd::fuzz {

// Hands out the fuzzer's bytes, and zeros once they are used up.
class Input {
 public:
  explicit Input(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  std::string_view TakeBytes(size_t count = SIZE_MAX) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  template <typename Number = uint8_t>
  Number Take() {
    Number number{};
    TakeBytes(sizeof(number)).copy(reinterpret_cast<char*>(&number), sizeof(number));
    return number;
  }

 private:
  std::string_view rest_;
};

// Input's inverse, for seeds.
template <typename... Values>
std::string Pack(const Values&... values) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&values), sizeof(values)), ...);
  return bytes;
}

void Require(bool holds, const char* condition, const char* file, int line);
UniqueFd MemoryFile(std::string_view content);
// Removed at exit.
const std::string& ScratchDirectory();

void FuzzOne(Input input);
// Valid inputs to start from. They are made from the real headers, so they never go stale.
std::vector<std::string> Seeds();

}  // namespace tracerd::fuzz
