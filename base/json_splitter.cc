#include "base/json_splitter.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/json_scanner.h"
#include "base/text.h"

namespace tracerd {
namespace {

constexpr size_t kReadBytes = size_t{512} << 10;

bool IsSpace(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

// In strides of a fixed size, which the compiler turns into vector instructions.
uint64_t CountLines(std::string_view text) {
  constexpr size_t kStride = 128;
  uint64_t lines = 0;
  for (; text.size() >= kStride; text.remove_prefix(kStride)) {
    uint8_t found = 0;
    for (size_t i = 0; i < kStride; ++i) found += text[i] == '\n' ? 1 : 0;
    lines += found;
  }
  return lines + std::count(text.begin(), text.end(), '\n');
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
    for (; length_ < text.size(); ++length_) {
      const char c = text[length_];
      if (!kIsStructural[static_cast<uint8_t>(c)]) continue;
      if (c == '\\') {
        if (in_string_) ++length_;
        continue;
      }
      if (c == '"') {
        in_string_ = !in_string_;
      } else if (!in_string_) {
        depth_ += c == '{' || c == '[' ? 1 : -1;
      }
      if ((depth_ == 0 && !in_string_) || is_too_deep()) {
        ++length_;
        return true;
      }
    }
    return false;
  }

  size_t length() const { return length_; }
  bool is_too_deep() const { return depth_ > JsonScanner::kMaxDepth; }

 private:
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
  if (buffer_.size() < size_ + kReadBytes) buffer_.resize(size_ + kReadBytes);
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

std::string_view JsonSplitter::Ahead(size_t bytes) {
  while (size_ - at_ < bytes && Fill()) {
  }
  return Buffered();
}

bool JsonSplitter::AcceptBytes(std::string_view prefix) {
  if (!Ahead(prefix.size()).starts_with(prefix)) return false;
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
      return absl::InvalidArgumentError(
          fmt::format("it nests more than {} deep", JsonScanner::kMaxDepth));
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
