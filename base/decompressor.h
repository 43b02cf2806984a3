// Reads a file or a pipe that may be compressed with gzip or zstd. Its content says which.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/file.h"

namespace tracerd {

class Decompressor {
 public:
  explicit Decompressor(UniqueFd file);
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;
  ~Decompressor();

  // Up to `size` bytes, and 0 only at the end or after a failure.
  size_t Read(char* out, size_t size);
  // What Read will give first. Shorter only if the content is.
  std::string_view Peek(size_t size);

  // The message is a clause that follows "cannot read FILE: ".
  const absl::Status& status() const { return status_; }
  // Whether the file ended in the middle of compressed data.
  bool is_cut_short() const { return is_cut_short_; }

  uint64_t file_size() const { return FileSize(file_.get()); }
  uint64_t file_offset() const { return read_ - input_.size(); }

  class Codec;

 private:
  bool Refill();
  size_t Produce(char* out, size_t size);

  UniqueFd file_;
  std::string buffer_;
  std::string_view input_;  // the unused part of buffer_
  std::string peeked_;
  std::unique_ptr<Codec> codec_;  // null if the file is not compressed
  uint64_t read_ = 0;
  uint64_t produced_ = 0;
  bool is_cut_short_ = false;
  absl::Status status_;
};

}  // namespace tracerd
