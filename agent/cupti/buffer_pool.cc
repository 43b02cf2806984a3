#include "agent/cupti/buffer_pool.h"

#include <algorithm>
#include <new>

#include "proto/clock.h"

namespace tracerd::agent::cupti {

uint8_t* BufferPool::Lend(bool may_refuse) noexcept {
  const int64_t now = abi::ReadClockNs(CLOCK_MONOTONIC);
  const std::lock_guard held(lock_);
  for (Buffer& buffer : buffers_) {
    if (buffer.state != State::kIdle) continue;
    buffer.lent_at = now;
    buffer.is_given_up = false;
    buffer.state = State::kLent;
    return buffer.data();
  }
  if (may_refuse && buffers_.size() >= kMaxBuffers) return nullptr;
  try {
    // NOLINTNEXTLINE(*-avoid-c-arrays)
    auto words = std::make_unique_for_overwrite<uint64_t[]>(kBufferBytes / sizeof(uint64_t));
    buffers_.push_back({std::move(words), State::kLent, now});
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  return buffers_.back().data();
}

void BufferPool::Return(uint8_t* data, size_t valid_bytes) noexcept {
  const std::lock_guard held(lock_);
  for (Buffer& buffer : buffers_) {
    if (buffer.data() != data || buffer.state != State::kLent) continue;
    buffer.state = State::kFilled;
    buffer.valid_bytes = std::min(valid_bytes, kBufferBytes);
  }
}

std::vector<BufferPool::Filled> BufferPool::TakeFilled() {
  const std::lock_guard held(lock_);
  std::vector<Filled> filled;
  for (Buffer& buffer : buffers_) {
    if (buffer.state != State::kFilled) continue;
    filled.push_back({buffer.data(), buffer.valid_bytes, buffer.lent_at});
    buffer.state = State::kReading;
  }
  std::ranges::sort(filled, {}, &Filled::lent_at);
  return filled;
}

void BufferPool::Recycle(uint8_t* data) {
  const std::lock_guard held(lock_);
  const auto buffer = std::find_if(buffers_.begin(), buffers_.end(),
                                   [&](const Buffer& each) { return each.data() == data; });
  if (buffers_.size() > kMaxBuffers) {
    buffers_.erase(buffer);
  } else {
    buffer->state = State::kIdle;
  }
}

bool BufferPool::IsAnyOutSince(int64_t time) {
  const std::lock_guard held(lock_);
  return std::ranges::any_of(buffers_, [&](const Buffer& buffer) {
    return buffer.state == State::kLent && !buffer.is_given_up && buffer.lent_at <= time;
  });
}

void BufferPool::GiveUpOnLent() {
  const std::lock_guard held(lock_);
  for (Buffer& buffer : buffers_) buffer.is_given_up = true;
}

void BufferPool::ReleaseIdle() {
  const std::lock_guard held(lock_);
  std::erase_if(buffers_, [](const Buffer& buffer) { return buffer.state == State::kIdle; });
}

}  // namespace tracerd::agent::cupti
