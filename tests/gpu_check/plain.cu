// Known numbers of kernels, copies and memsets in an NVTX range, from a program without torch.
#include <nvtx3/nvToolsExt.h>

constexpr int kRounds = 100;
constexpr int kBytes = 4096;

__global__ void increment(char* data) { data[blockIdx.x * blockDim.x + threadIdx.x] += 1; }

int main() {
  static char host[kBytes];
  char* device = nullptr;
  cudaStream_t stream = nullptr;
  if (cudaMalloc(&device, kBytes) != cudaSuccess || cudaStreamCreate(&stream) != cudaSuccess) return 1;
  nvtxRangePushA("rounds");
  for (int round = 0; round < kRounds; ++round) {
    cudaMemsetAsync(device, 0, kBytes, stream);
    increment<<<32, 128, 0, stream>>>(device);
    cudaMemcpyAsync(host, device, kBytes, cudaMemcpyDeviceToHost, stream);
    cudaStreamSynchronize(stream);
  }
  nvtxRangePop();
  return host[0] == 1 ? 0 : 1;
}
