#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <numeric>
#include <thread>

#include "tests/cuda_standin/devices.h"

namespace {

std::atomic<bool> was_probed;
std::atomic<pid_t> initialized_in;
std::atomic<int> polls;
std::mutex init_lock;
std::atomic<bool> is_init_lock_wanted;
thread_local bool is_injecting = false;

void CheckCallIsAllowed() {
  if (is_injecting) standin::Violation("CUDA was called from InitializeInjection");
}

int Version() {
  return static_cast<int>(standin::FromEnvironment("STANDIN_DRIVER_VERSION", CUDA_VERSION));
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
  *version = Version();
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned int /*flags*/) {
  CheckCallIsAllowed();
  const char* path = std::getenv("CUDA_INJECTION64_PATH");
  void* library =
      path != nullptr && initialized_in == 0 ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : nullptr;
  if (void* inject = library != nullptr ? dlsym(library, "InitializeInjection") : nullptr) {
    const std::lock_guard held(init_lock);
    if (standin::FromEnvironment("STANDIN_LATE_INJECTION", 0) != 0) {
      initialized_in = getpid();
      while (!is_init_lock_wanted) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    was_probed = is_injecting = true;
    if (reinterpret_cast<int (*)()>(inject)() != 1) standin::Violation("the injection failed");
    is_injecting = false;
  }
  if (initialized_in == 0) initialized_in = getpid();
  return StandinDriverIsInitialized() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGetCount(int* count) {
  CheckCallIsAllowed();
  ++polls;
  if (!StandinDriverIsInitialized()) return CUDA_ERROR_NOT_INITIALIZED;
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

// The real driver, too, never is in a forked child.
bool StandinDriverIsInitialized() { return initialized_in == getpid(); }

bool StandinIsInjecting() { return is_injecting; }

int StandinDriverPolls() { return polls; }

int StandinDriverMajor() { return Version() / 1000; }

void StandinPassDriverLock() {
  if (is_injecting) return;
  is_init_lock_wanted = true;
  const std::lock_guard held(init_lock);
}
