// Cuts a JSON file into values that are small enough to parse one at a time.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/decompressor.h"

namespace tracerd {

class JsonSplitter {
 public:
  static constexpr size_t kMaxValueBytes = size_t{32} << 20;
  static constexpr int kEnd = -1;

  explicit JsonSplitter(Decompressor& input) : input_(input) {}

  // The next byte that is not white space, or kEnd.
  int Peek();
  // Steps over the next byte if it is `expected`.
  bool Accept(char expected);
  // Steps over `prefix` if the text goes on with exactly that.
  bool AcceptBytes(std::string_view prefix);

  // One string, number, object or array; good until the next call. Only its brackets are checked.
  // OutOfRange if the file ends first.
  absl::StatusOr<std::string_view> NextValue();

  // What is at hand from the next byte on. It may end in the middle of a value.
  std::string_view Buffered() const { return {buffer_.data() + at_, size_ - at_}; }
  // The same, but at least that many bytes, if the file has them.
  std::string_view Ahead(size_t bytes);
  void Skip(size_t bytes) { at_ += bytes; }

  // In the decompressed text.
  uint64_t offset() const { return discarded_ + at_; }
  // From 1. The offset must not lie before the last value.
  uint64_t LineAt(uint64_t offset) const;

 private:
  bool Fill();

  Decompressor& input_;
  std::string buffer_;
  size_t at_ = 0;
  size_t size_ = 0;
  uint64_t discarded_ = 0;
  uint64_t discarded_lines_ = 0;
};

}  // namespace tracerd
