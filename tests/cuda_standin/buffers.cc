#include "tests/cuda_standin/buffers.h"

#include <algorithm>
#include <cstring>

#include "proto/clock.h"

namespace standin {
namespace {

constexpr size_t kSmallestBuffer = 1024;
// Where every kind of device record keeps its start and end.
constexpr size_t kTimesOffset = 16;

template <typename Callback>
void CallClient(Callback callback) {
  is_in_callback = true;
  try {
    callback();
  } catch (...) {
    Violation("a buffer callback threw");
  }
  is_in_callback = false;
}

}  // namespace

Buffers::Lent* Buffers::BufferWithRoom(uint64_t owner, size_t stride) {
  if (const auto newest = std::ranges::find(lent_, owner, &Lent::owner); newest != lent_.end()) {
    newest->is_full |= newest->used + stride > newest->size;
    if (!newest->is_full) return &*newest;
  }
  uint8_t* data = nullptr;
  size_t size = 0;
  size_t max_records = SIZE_MAX;
  CallClient([&] { on_request(&data, &size, &max_records); });
  if (data == nullptr) {
    if (!survives_refusal) Violation("a buffer was refused, which crashes this version");
    return nullptr;
  }
  if (reinterpret_cast<uintptr_t>(data) % ACTIVITY_RECORD_ALIGNMENT != 0) {
    Violation("a buffer is misaligned");
  }
  if (size < kSmallestBuffer || max_records == SIZE_MAX) Violation("a buffer is too small");
  for (const Lent& other : lent_) {
    if (data < other.data + other.size && other.data < data + size)
      Violation("a buffer was lent twice");
  }
  // Not zeros, so that reading past the valid size shows.
  std::memset(data, 0xa5, size);
  const uint64_t now = tracerd::abi::ReadClockNs(CLOCK_REALTIME);
  return &lent_.emplace_front(Lent{owner, data, size, now, 0, 0, false, {}});
}

bool Buffers::HasOneLentBefore(uint64_t time) const {
  return !lent_.empty() && lent_.back().lent_at < time;
}

bool Buffers::Add(uint64_t owner, const void* record, size_t bytes, size_t stride,
                  uint64_t finished) {
  const bool drops = drop_one_in_ != 0 && random_() % drop_one_in_ == 0;
  Lent* buffer = drops ? nullptr : BufferWithRoom(owner, stride);
  if (buffer == nullptr) {
    ++dropped;
    return false;
  }
  std::memcpy(buffer->data + buffer->used, record, bytes);
  buffer->finish_times.emplace_back(buffer->used, finished);
  buffer->due =
      std::max(buffer->due, finished + (buffer->used == 0 ? random_() % longest_lag_ : 0));
  buffer->used += stride;
  return true;
}

void Buffers::DeliverDue(Deliver which, uint64_t now) {
  std::vector<Lent> due;
  std::erase_if(lent_, [&](const Lent& buffer) {
    const bool is_due = which == Deliver::kAll ||
                        (buffer.due <= now && (buffer.is_full || which == Deliver::kFinished));
    if (is_due) due.push_back(buffer);
    return is_due;
  });
  std::shuffle(due.begin(), due.end(), random_);
  for (const Lent& buffer : due) {
    for (const auto& [offset, finished] : buffer.finish_times) {
      if (finished > now) std::memset(buffer.data + offset + kTimesOffset, 0, 2 * sizeof(uint64_t));
    }
    CallClient([&] { on_complete(nullptr, 0, buffer.data, buffer.size, buffer.used); });
  }
}

}  // namespace standin
