#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/status.h"
#include "trace/model/trace_builder.h"
#include "trace/store/block_io.h"
#include "trace/store/columns.h"

namespace tracerd::store {

// A block of events as a file holds it.
struct EncodedEvents {
  model::BlockInfo info;
  std::string bytes;
};

// Lets other threads do most of a TraceWriter's work. Each needs its own.
class EventEncoder {
 public:
  EncodedEvents Encode(const model::EventBlock& block);

 private:
  trd::ColumnEncoder columns_;
  trd::BlockEncoder encoder_;
};

// Appends to a `.trd` file (store/format.h). After a failed write, every later one fails too.
class TraceWriter {
 public:
  // `fd` is an empty file, open for reading and writing. It stays the caller's.
  explicit TraceWriter(int fd);

  // Everything but the batch's event blocks. Call it first.
  absl::Status WriteDefinitions(const model::Batch& batch);
  // OutOfRange, and nothing is written, if the file would grow past `max_bytes`.
  absl::Status WriteEvents(const model::EventBlock& block, uint64_t max_bytes = UINT64_MAX);
  absl::Status WriteEvents(const EncodedEvents& block, uint64_t max_bytes = UINT64_MAX);
  absl::Status WriteLinks(size_t event_block, std::span<const model::Link> links,
                          uint64_t max_bytes = UINT64_MAX);
  absl::Status Write(const model::Batch& batch);
  absl::Status Finish();

  uint64_t bytes() const { return bytes_; }
  const std::vector<model::BlockInfo>& blocks() const { return blocks_; }
  // Empty if it cannot be read back.
  model::EventBlock ReadBack(size_t event_block);

 private:
  absl::Status Append(std::string_view bytes, uint64_t max_bytes = UINT64_MAX);

  int fd_;
  uint64_t bytes_ = 0;
  absl::Status failure_;
  EventEncoder events_;
  trd::ColumnEncoder columns_;
  trd::BlockEncoder encoder_;
  trd::BlockDecoder decoder_;
  std::vector<model::BlockInfo> blocks_;
  std::vector<uint64_t> offsets_;
};

}  // namespace tracerd::store
