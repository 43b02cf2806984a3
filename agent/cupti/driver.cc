#include "agent/cupti/driver.h"

#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "agent/core/dictionary.h"
#include "agent/core/find_symbol.h"

namespace tracerd::agent::cupti {
namespace {

void* driver = nullptr;
std::atomic<int> driver_major;
// In a forked child the driver only says that it is not initialised, as it does before cuInit.
std::atomic<pid_t> initialized_in;

bool Open(bool may_load) {
  if (driver == nullptr)
    driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | (may_load ? 0 : RTLD_NOLOAD));
  return driver != nullptr;
}

}  // namespace

DriverState ProbeDriver(bool may_load) {
  if (initialized_in != 0 && initialized_in != getpid()) return DriverState::kForked;
  if (!Open(may_load)) return may_load ? DriverState::kAbsent : DriverState::kNotInitialized;
  int answer = 0;
  if (driver_major == 0) {
    CUresult (*get_version)(int*) = nullptr;
    if (!FindSymbol(driver, "cuDriverGetVersion", get_version) ||
        get_version(&answer) != CUDA_SUCCESS) {
      return DriverState::kAbsent;
    }
    driver_major = answer / 1000;
  }
  CUresult (*count_devices)(int*) = nullptr;
  if (FindSymbol(driver, "cuDeviceGetCount", count_devices) &&
      count_devices(&answer) == CUDA_ERROR_NOT_INITIALIZED) {
    return DriverState::kNotInitialized;
  }
  NoteDriverIsInitialized();
  return DriverState::kReady;
}

void NoteDriverIsInitialized() { initialized_in = getpid(); }

int DriverMajor() { return driver_major; }

// None of these calls needs or makes a context.
void DescribeDevices() {
  CUresult (*get_device)(CUdevice*, int) = nullptr;
  CUresult (*get_attribute)(int*, CUdevice_attribute, CUdevice) = nullptr;
  CUresult (*get_uuid)(CUuuid*, CUdevice) = nullptr;
  if (driver == nullptr || !FindSymbol(driver, "cuDeviceGet", get_device) ||
      !FindSymbol(driver, "cuDeviceGetAttribute", get_attribute) ||
      !FindSymbol(driver, "cuDeviceGetUuid_v2", get_uuid)) {
    return;
  }
  CUdevice device = 0;
  for (int index = 0; get_device(&device, index) == CUDA_SUCCESS; ++index) {
    const auto ask = [&](CUdevice_attribute attribute) {
      int value = 0;
      return get_attribute(&value, attribute, device) == CUDA_SUCCESS ? static_cast<uint32_t>(value)
                                                                      : 0;
    };
    abi::DeviceEntry entry{{},
                           static_cast<uint32_t>(index),
                           ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                           ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                           ask(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
                           ask(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR),
                           ask(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR),
                           ask(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)};
    if (CUuuid uuid{}; get_uuid(&uuid, device) == CUDA_SUCCESS) {
      std::memcpy(entry.uuid.data(), &uuid, entry.uuid.size());
    }
    dictionary::InternDevice(entry);
  }
}

}  // namespace tracerd::agent::cupti
