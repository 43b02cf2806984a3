#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tracerd {

// One character's bytes.
class Utf8 {
 public:
  explicit Utf8(uint32_t c) : size_(c < 0x80 ? 1 : c < 0x800 ? 2 : c < 0x10000 ? 3 : 4) {
    constexpr std::array<uint8_t, 4> kLead = {0, 0xc0, 0xe0, 0xf0};
    for (size_t i = size_ - 1; i > 0; --i, c >>= 6)
      bytes_[i] = static_cast<char>(0x80 | (c & 0x3f));
    bytes_[0] = static_cast<char>(kLead[size_ - 1] | c);
  }

  std::string_view text() const { return {bytes_.data(), size_}; }

 private:
  size_t size_;
  std::array<char, 4> bytes_{};
};

}  // namespace tracerd
