// A stand-in for NVML, compiled against the real header. Each figure tells the GPU that it is of.
#include <nvml.h>

#include <atomic>

#include "tests/cuda_standin/devices.h"

namespace {

std::atomic<bool> is_initialized;
std::array<unsigned, standin::kGpus> places = {0, 1, 2, 3};

unsigned PlaceOf(nvmlDevice_t device) { return *reinterpret_cast<unsigned*>(device); }

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
nvmlReturn_t nvmlInit_v2() {
  is_initialized = standin::FromEnvironment("STANDIN_IS_STUB", 0) == 0;
  return is_initialized ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  if (!is_initialized) standin::Violation("NVML was used before it was initialised");
  for (int gpu = 0; gpu < standin::kGpus; ++gpu) {
    *device = reinterpret_cast<nvmlDevice_t>(&places[gpu]);
    if (uuid == standin::UuidText(gpu)) return NVML_SUCCESS;
  }
  return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  *count = standin::kGpus;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  *device = reinterpret_cast<nvmlDevice_t>(&places.at(index));
  return NVML_SUCCESS;
}

// Init and one chosen process have GPU 1 open.
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* processes) {
  if (*count < 2) return NVML_ERROR_INSUFFICIENT_SIZE;
  *count = PlaceOf(device) == 1 ? 2 : 0;
  processes[0].pid = 1;
  processes[1].pid = standin::FromEnvironment("STANDIN_GPU_USER", 0);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* utilization) {
  if (PlaceOf(device) == 3) return NVML_ERROR_NOT_SUPPORTED;
  *utilization = {.gpu = 90 + PlaceOf(device), .memory = 40 + PlaceOf(device)};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  *memory = {.version = nvmlMemory_v2,
             .total = 1,
             .reserved = 2,
             .free = 3,
             .used = (1ULL << 33) + PlaceOf(device)};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* milliwatts) {
  *milliwatts = 250'500 + 1000 * PlaceOf(device);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t /*device*/, unsigned* milliwatts) {
  *milliwatts = 400'000;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t /*device*/, nvmlClockType_t type,
                                    unsigned* megahertz) {
  *megahertz = type == NVML_CLOCK_SM ? 1410 : type == NVML_CLOCK_MEM ? 1215 : 0;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t /*device*/,
                                                    unsigned long long* reasons) {
  *reasons = nvmlClocksEventReasonSwPowerCap;
  return NVML_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
