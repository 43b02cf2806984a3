// Rewrites CUPTI's records as ring records. Theirs point into this process, so they cannot cross.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <unordered_map>

#include "agent/cupti/library.h"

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
  explicit RecordForwarder(const Library& library) : library_(library) {}

  // Writes to the calling thread's ring.
  void Forward(uint8_t* buffer, size_t valid_bytes);

 private:
  void ForwardCall(const CUpti_ActivityAPI& call);
  uint32_t CallName(bool is_driver, uint32_t callback_id);

  const Library& library_;
  std::unordered_map<uint64_t, uint32_t> call_names_;
};

}  // namespace tracerd::agent::cupti
