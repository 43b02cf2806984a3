#include "trace/formats/event_sorter.h"

#include <algorithm>
#include <deque>
#include <tuple>

#include "trace/base/scratch_file.h"

namespace tracerd {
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

void Sort(std::vector<Item>& items) {
  if (!std::is_sorted(items.begin(), items.end(), ComesFirst())) {
    std::sort(items.begin(), items.end(), ComesFirst());
  }
}

}  // namespace

class EventSorter::Cursor {
 public:
  Cursor(std::span<const Item> items, std::string_view texts) : items_(items), texts_(texts) {}
  Cursor(Run run, trd::BlockDecoder& decoder) : run_(run), decoder_(&decoder) {}

  const Item& item() const { return item_; }
  std::string_view text() const { return text_; }
  bool failed() const { return run_.from < run_.to; }

  bool Next() {
    if (!items_.empty()) {
      item_ = items_.front();
      items_ = items_.subspan(1);
      text_ = texts_.substr(item_.event.args, item_.text_bytes);
      return true;
    }
    if (rest_.empty() && !ReadChunk()) return false;
    std::memcpy(&item_, rest_.data(), sizeof(Item));
    text_ = rest_.substr(sizeof(Item), item_.text_bytes);
    rest_.remove_prefix(sizeof(Item) + text_.size());
    return true;
  }

 private:
  bool ReadChunk() {
    if (run_.from >= run_.to) return false;
    const std::optional<trd::StoredBlock> stored = decoder_->Read(run_.from);
    if (!stored) return false;
    std::optional<std::string> payload = decoder_->Payload(*stored);
    if (!payload) return false;
    run_.from += stored->bytes.size();
    rest_ = chunk_ = *std::move(payload);
    return true;
  }

  Item item_;
  std::string_view text_;

  std::span<const Item> items_;
  std::string_view texts_;

  Run run_{};
  trd::BlockDecoder* decoder_ = nullptr;
  std::string chunk_;
  std::string_view rest_;
};

absl::Status EventSorter::Add(uint32_t bucket, Item item, std::string_view text) {
  if (bucket >= buckets_.size()) buckets_.resize(bucket + 1);
  if (texts_.empty()) texts_.reserve(kHeldBytes);
  item.event.args = texts_.size();
  item.text_bytes = text.size();
  texts_ += text;
  buckets_[bucket].items.push_back(item);
  held_ += sizeof(Item) + text.size();
  return held_ < kHeldBytes ? absl::OkStatus() : Spill();
}

absl::Status EventSorter::Spill() {
  if (!scratch_.valid()) {
    ASSIGN_OR_RETURN(scratch_, CreateScratchFile());
    decoder_.emplace(scratch_.get());
  }
  trd::BlockEncoder encoder;
  std::string chunk;
  for (Bucket& bucket : buckets_) {
    std::vector<Item> items = std::exchange(bucket.items, {});
    if (items.empty()) continue;
    Sort(items);
    const uint64_t from = scratch_bytes_;
    for (Item& item : items) {
      const uint32_t offset = std::exchange(item.event.args, 0);
      chunk.append(trd::BytesOf(item)).append(texts_, offset, item.text_bytes);
      if (chunk.size() < kChunkBytes && &item != &items.back()) continue;
      const std::string_view block = encoder.Encode(trd::BlockKind::kEvents, {}, chunk);
      RETURN_IF_ERROR(AppendToScratch(scratch_.get(), block));
      scratch_bytes_ += block.size();
      chunk.clear();
    }
    bucket.runs.push_back({from, scratch_bytes_});
  }
  texts_.clear();
  held_ = 0;
  return absl::OkStatus();
}

absl::Status EventSorter::Drain(std::span<const uint32_t> buckets, const Visit& visit) {
  std::deque<Cursor> cursors;
  for (const uint32_t index : buckets) {
    if (index >= buckets_.size()) continue;
    Bucket& bucket = buckets_[index];
    Sort(bucket.items);
    cursors.emplace_back(bucket.items, texts_);
    if (!decoder_) continue;
    for (const Run& run : bucket.runs) cursors.emplace_back(run, *decoder_);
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

}  // namespace tracerd
