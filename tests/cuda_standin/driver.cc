#include <cuda.h>
#include <dlfcn.h>

#include <atomic>
#include <cstring>
#include <map>
#include <numeric>

#include "tests/cuda_standin/devices.h"

namespace {

std::atomic<bool> was_probed;
std::atomic<bool> is_initialized;
thread_local bool is_injecting = false;

void CheckCallIsAllowed() {
  if (is_injecting) standin::Violation("CUDA was called from InitializeInjection");
}

// One digit for each.
std::string VisibleGpus() {
  const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES");
  std::string gpus = chosen != nullptr ? chosen : "0123";
  std::erase(gpus, ',');
  return gpus;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUresult cuDriverGetVersion(int* version) {
  CheckCallIsAllowed();
  if (standin::FromEnvironment("STANDIN_IS_STUB", 0) != 0) return CUDA_ERROR_STUB_LIBRARY;
  was_probed = true;
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned int /*flags*/) {
  CheckCallIsAllowed();
  const char* path = std::getenv("CUDA_INJECTION64_PATH");
  void* library =
      path != nullptr && !is_initialized ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : nullptr;
  if (void* inject = library != nullptr ? dlsym(library, "InitializeInjection") : nullptr) {
    was_probed = is_injecting = true;
    if (reinterpret_cast<int (*)()>(inject)() != 1) standin::Violation("the injection failed");
    is_injecting = false;
  }
  is_initialized = true;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  CheckCallIsAllowed();
  if (!is_initialized) return CUDA_ERROR_NOT_INITIALIZED;
  *count = static_cast<int>(VisibleGpus().size());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  int count = 0;
  if (const CUresult result = cuDeviceGetCount(&count); result != CUDA_SUCCESS) return result;
  *device = index;
  return index < count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  std::array<uint8_t, 16> bytes{};
  std::iota(bytes.begin(), bytes.end(), 0xa0);
  bytes.back() = VisibleGpus().at(device) - '0';
  std::memcpy(uuid, bytes.data(), bytes.size());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  const std::map<CUdevice_attribute, int> a100 = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 8},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 108},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, 32},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 65536},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 167936}};
  if (!a100.contains(attribute)) return CUDA_ERROR_INVALID_VALUE;
  *value = a100.at(attribute);
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

bool StandinDriverWasProbed() { return was_probed; }

bool StandinDriverIsInitialized() { return is_initialized; }

bool StandinIsInjecting() { return is_injecting; }
