// What Kineto asks of the CUDA runtime. Load it with RTLD_GLOBAL before torch, and Kineto finds one
// GPU and uses the stand-in's CUPTI. The rest of torch cannot use that GPU.
#include <cuda_runtime_api.h>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }

cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
