// Sorts any number of events in bounded memory, by spilling sorted runs to a scratch file.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "trace/model/event.h"

namespace tracerd::store {

class EventSorter {
 public:
  struct Item {
    model::Event event;
    uint64_t order = 0;       // decides between events with equal times
    uint32_t tag = 0;         // the caller's
    uint32_t text_bytes = 0;  // set by Add
  };
  using Visit = std::function<absl::Status(const Item&, std::string_view text)>;

  // Buckets are numbered from 0, and are sorted apart.
  absl::Status Add(uint32_t bucket, Item item, std::string_view text);

  // After the last Add. Visits these buckets' events together, by start, the longer first.
  absl::Status Drain(std::span<const uint32_t> buckets, const Visit& visit);

 private:
  // An item in `held_`.
  struct Entry {
    int64_t start;
    size_t offset;
  };
  // In the scratch file: a compressed piece of a sorted run, laid out as `held_` is.
  struct Chunk {
    uint64_t offset;
    int stored_bytes;
    int bytes;
  };
  using Run = std::vector<Chunk>;
  struct Bucket {
    std::vector<Entry> entries;
    std::vector<Run> runs;
  };
  class Cursor;

  void Sort(std::vector<Entry>& entries) const;
  absl::Status Spill();
  absl::Status WriteChunk(std::string_view bytes, Run& run);

  std::vector<Bucket> buckets_;
  std::string held_;  // items, each followed by its text
  UniqueFd scratch_;
  uint64_t scratch_bytes_ = 0;
  std::string compressed_;
};

}  // namespace tracerd::store
