#include <cuda.h>

#include <atomic>

#include "tests/cuda_standin/standin.h"

namespace {

std::atomic<bool> was_probed;
std::atomic<bool> is_initialized;

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUresult cuDriverGetVersion(int* version) {
  was_probed = true;
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned int /*flags*/) {
  is_initialized = true;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  if (!is_initialized) return CUDA_ERROR_NOT_INITIALIZED;
  *count = 1;
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

bool StandinDriverWasProbed() { return was_probed; }

bool StandinDriverIsInitialized() { return is_initialized; }
