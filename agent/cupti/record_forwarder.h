// Rewrites CUPTI's records as ring records. Theirs point into this process, so they cannot cross.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <unordered_map>

#include "agent/cupti/buffer_pool.h"
#include "agent/cupti/library.h"
#include "agent/cupti/unfinished_work.h"

namespace tracerd::agent::cupti {

// Frequent calls that launch nothing and wait for nothing.
inline constexpr std::array<uint32_t, 3> kNoisyRuntimeCalls = {
    10,  // cudaGetLastError
    16,  // cudaSetDevice
    17,  // cudaGetDevice
};
inline constexpr std::array<uint32_t, 3> kNoisyDriverCalls = {
    304,  // cuCtxGetCurrent
    392,  // cuDevicePrimaryCtxGetState
    686,  // cuKernelGetAttribute
};

class RecordForwarder {
 public:
  // Make it before any kind is enabled.
  explicit RecordForwarder(const Library& library);

  // These write to the calling thread's ring. After a forced flush, pass each of its buffers with
  // `is_forced`, and then call ForwardUnfinished, which returns whether there was any.
  void Forward(const BufferPool::Filled& buffer, bool is_forced);
  bool ForwardUnfinished();

  uint64_t finished_work() const { return finished_work_; }
  // Some record's times lay outside the session, so another clock than ours stamped them.
  bool has_seen_foreign_clock() const { return has_seen_foreign_clock_; }

 private:
  void WaitForRingRoom();
  void ForwardRecord(const CUpti_Activity* record);
  void ForwardWork(abi::DeviceKind kind, std::string_view name, const abi::DeviceRecord& record);
  void ForwardCall(const CUpti_ActivityAPI& call);
  // False if it was counted as lost instead.
  template <typename Body>
  bool WriteTimed(abi::RecordType type, uint8_t flags, uint32_t name, const Body& body);
  uint32_t CallName(bool is_driver, uint32_t callback_id);

  const Library& library_;
  int64_t began_;  // by CLOCK_MONOTONIC
  std::unordered_map<uint64_t, uint32_t> call_names_;
  UnfinishedWork unfinished_;
  uint64_t finished_work_ = 0;
  bool has_seen_foreign_clock_ = false;
  bool is_daemon_stuck_ = false;

  // Of the buffer that is being read, by CLOCK_REALTIME.
  uint64_t earliest_ = 0;
  uint64_t latest_ = 0;
  uint64_t lent_at_ = 0;
  bool is_forced_ = false;
};

}  // namespace tracerd::agent::cupti
