#include "trace/formats/json_splitter.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "trace/base/text.h"

namespace tracerd {
namespace {

constexpr size_t kReadBytes = size_t{256} << 10;

bool IsSpace(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

uint64_t CountLines(std::string_view text) {
  uint64_t lines = 0;
  for (size_t at = text.find('\n'); at != std::string_view::npos; at = text.find('\n', at + 1)) {
    ++lines;
  }
  return lines;
}

constexpr std::array<bool, 256> kIsStructural = [] {
  std::array<bool, 256> table{};
  for (const char c : std::string_view("\"\\{}[]")) table[c] = true;
  return table;
}();

// Finds where a string, object or array ends, in text that arrives in pieces.
class BracketMatcher {
 public:
  // Whether the value ends within `text`, which starts with it and only ever grows.
  bool Feed(std::string_view text) {
    while (length_ < text.size()) {
      while (length_ + kStride <= text.size() && SkipIfPlain(&text[length_])) length_ += kStride;
      if (Step(text.substr(0, length_ + kStride))) return true;
    }
    return false;
  }

  size_t length() const { return length_; }
  bool is_too_deep() const { return depth_ > JsonSplitter::kMaxDepth; }

 private:
  static constexpr size_t kStride = 16;

  // Most strides have no bracket or escape, and so only their quotes count. This loop vectorises.
  bool SkipIfPlain(const char* stride) {
    uint8_t quotes = 0;
    uint8_t others = 0;
    for (size_t i = 0; i < kStride; ++i) {
      quotes += stride[i] == '"' ? 1 : 0;
      // "[\\]" and "{|}" differ by one bit.
      others += static_cast<uint8_t>((stride[i] | 0x20) - '{') < 3 ? 1 : 0;
    }
    if (others != 0 || depth_ == 0) return false;
    in_string_ ^= (quotes & 1) != 0;
    return true;
  }

  bool Step(std::string_view text) {
    for (size_t at = length_; at < text.size(); ++at) {
      const char c = text[at];
      if (!kIsStructural[static_cast<uint8_t>(c)]) continue;
      if (c == '\\') {
        if (in_string_) length_ = ++at + 1;
        continue;
      }
      if (c == '"') {
        in_string_ = !in_string_;
      } else if (!in_string_) {
        depth_ += c == '{' || c == '[' ? 1 : -1;
      }
      if ((depth_ == 0 && !in_string_) || is_too_deep()) {
        length_ = at + 1;
        return true;
      }
    }
    length_ = std::max(length_, text.size());
    return false;
  }

  size_t length_ = 0;
  int depth_ = 0;
  bool in_string_ = false;
};

}  // namespace

uint64_t JsonSplitter::LineAt(uint64_t offset) const {
  const uint64_t held = offset - std::min(offset, discarded_);
  return 1 + discarded_lines_ + CountLines(std::string_view(buffer_).substr(0, held));
}

bool JsonSplitter::Fill() {
  discarded_lines_ += CountLines({buffer_.data(), at_});
  discarded_ += at_;
  size_ -= at_;
  if (at_ != 0) std::memmove(buffer_.data(), &buffer_[std::exchange(at_, 0)], size_);
  if (buffer_.size() < size_ + kReadBytes + kPadding) buffer_.resize(size_ + kReadBytes + kPadding);
  const size_t got = input_.Read(&buffer_[size_], kReadBytes);
  size_ += got;
  return got != 0;
}

int JsonSplitter::Peek() {
  do {
    while (at_ < size_ && IsSpace(buffer_[at_])) ++at_;
  } while (at_ == size_ && Fill());
  return at_ < size_ ? static_cast<uint8_t>(buffer_[at_]) : kEnd;
}

bool JsonSplitter::Accept(char expected) {
  if (Peek() != expected) return false;
  ++at_;
  return true;
}

bool JsonSplitter::AcceptBytes(std::string_view prefix) {
  while (size_ - at_ < prefix.size() && Fill()) {
  }
  if (!std::string_view(buffer_).substr(at_, size_ - at_).starts_with(prefix)) return false;
  at_ += prefix.size();
  return true;
}

absl::StatusOr<std::string_view> JsonSplitter::NextValue() {
  const int first = Peek();
  const bool is_bare = first != '{' && first != '[' && first != '"';
  BracketMatcher matcher;
  do {
    const std::string_view text = std::string_view(buffer_).substr(at_, size_ - at_);
    size_t length = std::string_view::npos;
    if (is_bare) {
      length = text.find_first_of(",]} \n\r\t");
    } else if (matcher.Feed(text)) {
      length = matcher.length();
    }
    if (matcher.is_too_deep()) {
      return absl::InvalidArgumentError(fmt::format("it nests more than {} deep", kMaxDepth));
    }
    if (length == 0) return absl::InvalidArgumentError("a value is missing");
    if (length != std::string_view::npos) {
      at_ += length;
      return text.substr(0, length);
    }
    if (text.size() > kMaxValueBytes) {
      return absl::InvalidArgumentError("a value is longer than " + FormatBytes(kMaxValueBytes));
    }
  } while (Fill());
  return absl::OutOfRangeError("it ends too soon");
}

}  // namespace tracerd
