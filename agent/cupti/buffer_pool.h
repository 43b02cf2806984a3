// The buffers that CUPTI fills. Its callbacks come on any thread, and only pass through here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

namespace tracerd::agent::cupti {

class BufferPool {
 public:
  // About 300 kernels. One that has not ended holds its whole buffer back, so they are small.
  static constexpr size_t kBufferBytes = size_t{64} * 1024;
  static constexpr size_t kMaxBuffers = 1024;

  struct Filled {
    uint8_t* data;
    size_t bytes;
    int64_t lent_at;  // by CLOCK_MONOTONIC, like every time here
  };

  // Null once kMaxBuffers are in use, if CUPTI can take a refusal.
  uint8_t* Lend(bool may_refuse) noexcept;
  // Ignores a buffer that is not ours: another client of CUPTI may have lent it.
  void Return(uint8_t* data, size_t valid_bytes) noexcept;

  // The oldest first. Pass each to Recycle afterwards.
  std::vector<Filled> TakeFilled();
  void Recycle(uint8_t* data);

  // Whether CUPTI still has one that it was lent before that time.
  bool IsAnyOutSince(int64_t time);
  // Those that are out now stay allocated, but are never waited for again.
  void GiveUpOnLent();
  void ReleaseIdle();

 private:
  enum class State { kIdle, kLent, kFilled, kReading };
  struct Buffer {
    std::unique_ptr<uint64_t[]> words;  // NOLINT(*-avoid-c-arrays): aligned, and not zeroed
    State state = State::kIdle;
    int64_t lent_at = 0;
    size_t valid_bytes = 0;
    bool is_given_up = false;

    uint8_t* data() const { return reinterpret_cast<uint8_t*>(words.get()); }
  };

  std::mutex lock_;
  std::vector<Buffer> buffers_;
};

}  // namespace tracerd::agent::cupti
