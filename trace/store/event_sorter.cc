#include "trace/store/event_sorter.h"

#include <lz4.h>

#include <algorithm>
#include <deque>
#include <tuple>

#include "base/scratch_file.h"
#include "trace/store/block_io.h"

namespace tracerd::store {
namespace {

using Item = EventSorter::Item;

constexpr size_t kHeldBytes = size_t{16} << 20;
// Merging holds one chunk of each run, which stays within kHeldBytes up to 8 GiB of items.
constexpr size_t kChunkBytes = size_t{32} << 10;

struct ComesFirst {
  bool operator()(const Item& a, const Item& b) const {
    return std::tie(a.event.start, b.event.end, a.order) <
           std::tie(b.event.start, a.event.end, b.order);
  }
};

Item ItemAt(const char* bytes) {
  Item item;
  std::memcpy(&item, bytes, sizeof(item));
  return item;
}

}  // namespace

class EventSorter::Cursor {
 public:
  Cursor(std::span<const Entry> entries, std::string_view held) : entries_(entries), held_(held) {}
  Cursor(const Run& run, int fd) : run_(run), fd_(fd) {}

  const Item& item() const { return item_; }
  std::string_view text() const { return text_; }
  bool failed() const { return !run_.empty(); }

  bool Next() {
    if (!entries_.empty()) {
      rest_ = held_.substr(entries_.front().offset);
      rest_ = rest_.substr(0, sizeof(Item) + ItemAt(rest_.data()).text_bytes);
      entries_ = entries_.subspan(1);
    }
    if (rest_.empty() && !ReadChunk()) return false;
    item_ = ItemAt(rest_.data());
    text_ = rest_.substr(sizeof(Item), item_.text_bytes);
    rest_.remove_prefix(sizeof(Item) + text_.size());
    return true;
  }

 private:
  bool ReadChunk() {
    if (run_.empty()) return false;
    const Chunk& chunk = run_.front();
    const std::string stored = ReadAt(fd_, chunk.offset, chunk.stored_bytes);
    chunk_.resize(chunk.bytes);
    if (LZ4_decompress_safe(stored.data(), chunk_.data(), std::ssize(stored), chunk.bytes) !=
        chunk.bytes) {
      return false;
    }
    run_ = run_.subspan(1);
    rest_ = chunk_;
    return true;
  }

  Item item_;
  std::string_view text_;

  std::span<const Entry> entries_;
  std::string_view held_;

  std::span<const Chunk> run_;
  int fd_ = -1;
  std::string chunk_;
  std::string_view rest_;
};

absl::Status EventSorter::Add(uint32_t bucket, Item item, std::string_view text) {
  if (bucket >= buckets_.size()) buckets_.resize(bucket + 1);
  // Pages cost nothing until they are used, and growing would hold two copies.
  if (held_.capacity() < kHeldBytes) held_.reserve(2 * kHeldBytes);
  buckets_[bucket].entries.push_back({item.event.start, held_.size()});
  item.text_bytes = text.size();
  held_.append(trd::BytesOf(item)).append(text);
  return held_.size() < kHeldBytes ? absl::OkStatus() : Spill();
}

void EventSorter::Sort(std::vector<Entry>& entries) const {
  const auto comes_first = [&](const Entry& a, const Entry& b) {
    if (a.start != b.start) return a.start < b.start;
    return ComesFirst()(ItemAt(&held_[a.offset]), ItemAt(&held_[b.offset]));
  };
  if (!std::is_sorted(entries.begin(), entries.end(), comes_first)) {
    std::sort(entries.begin(), entries.end(), comes_first);
  }
}

// With LZ4, since zstd took a tenth of an import's time here.
absl::Status EventSorter::WriteChunk(std::string_view bytes, Run& run) {
  const auto size = static_cast<int>(bytes.size());
  compressed_.resize(LZ4_compressBound(size));
  const int stored =
      LZ4_compress_default(bytes.data(), compressed_.data(), size, std::ssize(compressed_));
  run.push_back({scratch_bytes_, stored, size});
  scratch_bytes_ += stored;
  return AppendToScratch(scratch_.get(), std::string_view(compressed_).substr(0, stored));
}

absl::Status EventSorter::Spill() {
  if (!scratch_.valid()) {
    ASSIGN_OR_RETURN(scratch_, CreateScratchFile());
  }
  std::string chunk;
  for (Bucket& bucket : buckets_) {
    std::vector<Entry> entries = std::exchange(bucket.entries, {});
    if (entries.empty()) continue;
    Sort(entries);
    Run& run = bucket.runs.emplace_back();
    for (const Entry& entry : entries) {
      chunk.append(held_, entry.offset, sizeof(Item) + ItemAt(&held_[entry.offset]).text_bytes);
      if (chunk.size() < kChunkBytes && &entry != &entries.back()) continue;
      RETURN_IF_ERROR(WriteChunk(chunk, run));
      chunk.clear();
    }
  }
  held_.clear();
  return absl::OkStatus();
}

absl::Status EventSorter::Drain(std::span<const uint32_t> buckets, const Visit& visit) {
  // Makes room for the chunks that merging holds.
  if (scratch_bytes_ > kHeldBytes) {
    RETURN_IF_ERROR(held_.empty() ? absl::OkStatus() : Spill());
    held_.shrink_to_fit();
  }
  std::deque<Cursor> cursors;
  for (const uint32_t index : buckets) {
    if (index >= buckets_.size()) continue;
    Bucket& bucket = buckets_[index];
    Sort(bucket.entries);
    cursors.emplace_back(bucket.entries, held_);
    for (const Run& run : bucket.runs) cursors.emplace_back(run, scratch_.get());
  }

  const auto comes_later = [](const Cursor* a, const Cursor* b) {
    return ComesFirst()(b->item(), a->item());
  };
  std::vector<Cursor*> heap;
  for (Cursor& cursor : cursors) {
    if (cursor.Next()) heap.push_back(&cursor);
  }
  std::make_heap(heap.begin(), heap.end(), comes_later);
  while (!heap.empty()) {
    std::pop_heap(heap.begin(), heap.end(), comes_later);
    Cursor* cursor = heap.back();
    bool has_more = false;
    // Runs seldom interleave, so stay with this one while it leads.
    do {
      RETURN_IF_ERROR(visit(cursor->item(), cursor->text()));
      has_more = cursor->Next();
    } while (has_more && !comes_later(cursor, heap.front()));
    if (has_more) {
      std::push_heap(heap.begin(), heap.end(), comes_later);
    } else {
      heap.pop_back();
    }
  }
  if (std::any_of(cursors.begin(), cursors.end(), [](const Cursor& c) { return c.failed(); })) {
    return absl::DataLossError("cannot read a scratch file back. Set TMPDIR to another disk.");
  }
  return absl::OkStatus();
}

}  // namespace tracerd::store
