// Decodes a code object's co_linetable.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

namespace tracerd::probes {

class LineTable {
 public:
  LineTable() = default;
  LineTable(std::string_view table, int64_t first_line, int python_minor) : line_(first_line) {
    ranges_.push_back({0, Line()});  // for a frame that has yet to start
    python_minor == 10 ? DecodePairs(table) : DecodeLocations(table);
  }

  // `offset` is in bytes. An instruction without a line takes the one before.
  uint32_t LineAt(int64_t offset) const {
    const auto range = std::ranges::upper_bound(ranges_, offset, {}, &Range::end);
    return (range != ranges_.end() ? *range : ranges_.back()).line;
  }

 private:
  struct Range {
    int64_t end;
    uint32_t line;
  };

  uint32_t Line() const { return std::clamp<int64_t>(line_, 0, INT32_MAX); }

  void Add(int64_t bytes) {
    const Range range{ranges_.back().end + bytes, Line()};
    if (ranges_.back().line == range.line) ranges_.pop_back();
    ranges_.push_back(range);
  }

  // A length in bytes and a signed change of line, where -128 means no line.
  void DecodePairs(std::string_view table) {
    for (size_t at = 0; at + 1 < table.size(); at += 2) {
      const int change = static_cast<int8_t>(table[at + 1]);  // NOLINT(bugprone-signed-char-misuse)
      if (change != -128) line_ += change;
      Add(static_cast<uint8_t>(table[at]));
    }
  }

  // Only an entry's first byte has the top bit. It holds a form and a length in instructions.
  void DecodeLocations(std::string_view table) {
    for (size_t at = 0; at < table.size(); ++at) {
      const auto first = static_cast<uint8_t>(table[at]);
      if ((first & 0x80) == 0) continue;
      const int form = first >> 3 & 15;
      if (form >= 10 && form <= 12) line_ += form - 10;
      if (form == 13 || form == 14) line_ += SignedVarint(table.substr(at + 1, 5));
      Add(int64_t{(first & 7) + 1} * 2);
    }
  }

  // Six bits a byte, lowest first, with the sign in the lowest bit.
  static int64_t SignedVarint(std::string_view bytes) {
    int64_t value = 0;
    for (size_t i = 0; i < bytes.size(); ++i) {
      value |= int64_t{bytes[i] & 63} << 6 * i;
      if ((bytes[i] & 64) == 0) break;
    }
    return (value & 1) != 0 ? -(value >> 1) : value >> 1;
  }

  int64_t line_ = 0;
  std::vector<Range> ranges_;
};

}  // namespace tracerd::probes
