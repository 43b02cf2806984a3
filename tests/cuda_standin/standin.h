// A strict stand-in for libcuda and libcupti, for tests on machines without a GPU.
//
// A test program calls StandinCall where it would call CUDA. The stand-in reports that through the
// real Activity API, as real record structs, late and out of order. Any use that NVIDIA's headers
// forbid ends the process with kStandinViolation, even where the real library would stay silent.
//
// The environment steers it:
//   STANDIN_LOG                a file that gets a line at each subscribe and unsubscribe
//   STANDIN_VERSION            the CUPTI API version, which sets the records' sizes
//   STANDIN_SUBSCRIBE_RESULT   what cuptiSubscribe returns
//   STANDIN_FIRST_CORRELATION  the first correlation id
#pragma once

#include <cstddef>
#include <cstdint>

inline constexpr int kStandinViolation = 97;

enum class StandinWorkKind : uint32_t { kKernel, kMemcpy, kMemset };

struct StandinWork {
  StandinWorkKind kind;
  uint32_t stream;
  uint64_t duration_ns;
  const char* kernel_name;
  uint8_t copy_kind;
  uint8_t source_memory;
  uint8_t target_memory;
};

extern "C" {

// One runtime or driver call on this thread, which launches `count` pieces of work. With a null
// name, the work was launched before recording began, and no call is reported.
void StandinCall(bool is_driver, uint32_t callback_id, const char* name, const StandinWork* work,
                 size_t count);
void StandinLaunchKernel(const char* kernel_name, uint64_t duration_ns);

// In the stand-in's libcuda.
bool StandinDriverWasProbed();
bool StandinDriverIsInitialized();
}
