// Reads JSON text once, from left to right, and keeps numbers as they are written.
//
// It takes what Kineto's writer lets through and strict parsers refuse: raw control characters,
// invalid UTF-8, halves of surrogate pairs, inf and nan. On events of a few hundred bytes it is
// also about twice as fast as simdjson, which must be told where each one ends and then reads it
// twice.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace tracerd {

struct BadJson {
  std::string reason;
};

bool IsJsonNumber(std::string_view text);

// Every method may throw BadJson.
class JsonScanner {
 public:
  static constexpr int kMaxDepth = 64;

  // A string's text, as valid UTF-8, or else a number, true, false or null.
  struct Scalar {
    std::string_view text;
    bool is_string = false;
  };

  void Reset(std::string_view text, int max_depth = kMaxDepth) {
    start_ = at_ = text.data();
    end_ = start_ + text.size();
    depth_ = 0;
    max_depth_ = max_depth;
  }
  size_t consumed() const { return at_ - start_; }

  // The first character of what comes next, or 0 at the end.
  char Peek() {
    for (; at_ != end_; ++at_) {
      const char c = *at_;
      if (static_cast<uint8_t>(c) > ' ' || (c != ' ' && c != '\n' && c != '\r' && c != '\t'))
        return c;
    }
    return 0;
  }
  bool IsAtScalar() { return Peek() != '{' && Peek() != '['; }

  // Good until the next call.
  Scalar ReadScalar() { return Peek() == '"' ? ReadString(value_) : ReadBare(); }

  // Calls `read(key)` for each member. It must read the value, and the key is good until it reads
  // an object.
  template <typename Read>
  void ReadObject(Read read) {  // NOLINT(misc-no-recursion): kMaxDepth bounds it
    for (bool has_more = Open('{', '}'); has_more; has_more = Next('}')) {
      if (Peek() != '"') Fail("a key in quotes");
      const Scalar key = ReadString(key_);
      Expect(':', "':'");
      read(key);
    }
  }

  // Calls `read()` for each item.
  template <typename Read>
  void ReadList(Read read) {  // NOLINT(misc-no-recursion): kMaxDepth bounds it
    for (bool has_more = Open('[', ']'); has_more; has_more = Next(']')) read();
  }

 private:
  [[noreturn]] void Fail(const char* wanted) const;

  void Expect(char c, const char* wanted) {
    if (Peek() != c) Fail(wanted);
    ++at_;
  }

  bool Open(char opener, char closer);
  // Whether another element follows.
  bool Next(char closer) {
    const char c = Peek();
    if (c != ',' && c != closer) Fail(closer == '}' ? "',' or '}'" : "',' or ']'");
    ++at_;
    if (c == closer) --depth_;
    return c == ',';
  }

  // Looks at eight bytes at a time for the first quote, backslash, control or non-ASCII character.
  Scalar ReadString(std::string& scratch) {
    constexpr uint64_t kOnes = 0x0101010101010101;
    const char* const first = ++at_;
    for (const char* at = first; end_ - at >= 8; at += 8) {
      uint64_t word = 0;
      std::memcpy(&word, at, sizeof(word));
      const uint64_t stops = (word | (word - kOnes * ' ') | ((word ^ kOnes * '"') - kOnes) |
                              ((word ^ kOnes * '\\') - kOnes)) &
                             kOnes * 0x80;
      if (stops == 0) continue;
      at += std::countr_zero(stops) / 8;
      if (*at != '"') break;
      at_ = at + 1;
      return {{first, at}, true};
    }
    return DecodeString(scratch);
  }

  Scalar DecodeString(std::string& scratch);
  void DecodeEscape(std::string& out);
  Scalar ReadBare();

  const char* start_ = nullptr;
  const char* at_ = nullptr;
  const char* end_ = nullptr;
  int depth_ = 0;
  int max_depth_ = kMaxDepth;
  std::string key_;
  std::string value_;
};

}  // namespace tracerd
