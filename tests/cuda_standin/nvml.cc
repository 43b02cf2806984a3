// A stand-in for NVML, compiled against the real header. Each figure tells the GPU that it is of.
//
//   STANDIN_GPU_USER  a pid that has GPU 1 open
//   STANDIN_HAS_GPM   1 makes the GPUs report their activity, as Hopper does
//   STANDIN_FAULTS    a file; each line that is appended, "GPU TYPE DATA", becomes an event
#include <nvml.h>

#include <atomic>
#include <chrono>
#include <fstream>
#include <thread>

#include "tests/cuda_standin/devices.h"

namespace {

constexpr unsigned long long kSupportedEvents = nvmlEventTypeSingleBitEccError |
                                                nvmlEventTypeDoubleBitEccError |
                                                nvmlEventTypeXidCriticalError | nvmlEventTypeClock;

std::atomic<bool> is_initialized;
std::array<unsigned, standin::kGpus> places = {0, 1, 2, 3};

unsigned PlaceOf(nvmlDevice_t device) { return *reinterpret_cast<unsigned*>(device); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NVML's names
struct nvmlGpmSample_st {
  nvmlDevice_t device = nullptr;
  std::chrono::steady_clock::time_point time;
};

struct nvmlEventSet_st {
  std::array<unsigned long long, standin::kGpus> types{};
  std::streamoff read = 0;
};
// NOLINTEND(readability-identifier-naming)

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

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t /*device*/, char* name, unsigned length) {
  if (length < NVML_DEVICE_NAME_V2_BUFFER_SIZE) return NVML_ERROR_INSUFFICIENT_SIZE;
  std::snprintf(name, length, "NVIDIA H100 80GB HBM3");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  if (length < NVML_DEVICE_UUID_BUFFER_SIZE) return NVML_ERROR_INSUFFICIENT_SIZE;
  std::snprintf(uuid, length, "%s", standin::UuidText(static_cast<int>(PlaceOf(device))).c_str());
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t* sample) {
  *sample = new nvmlGpmSample_st;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) {
  delete sample;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) {
  if (standin::FromEnvironment("STANDIN_HAS_GPM", 0) == 0) return NVML_ERROR_NOT_SUPPORTED;
  *sample = {device, std::chrono::steady_clock::now()};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t* request) {
  if (request->version != NVML_GPM_METRICS_GET_VERSION) return NVML_ERROR_INVALID_ARGUMENT;
  if (request->sample1->device != request->sample2->device ||
      request->sample2->time - request->sample1->time <= std::chrono::milliseconds(100)) {
    standin::Violation("GPM's samples must be of one GPU, and over 100 ms apart");
  }
  for (unsigned i = 0; i < request->numMetrics; ++i) {
    nvmlGpmMetric_t& metric = request->metrics[i];
    const unsigned id = metric.metricId;
    const unsigned base = id == NVML_GPM_METRIC_SM_UTIL           ? 70
                          : id == NVML_GPM_METRIC_ANY_TENSOR_UTIL ? 30
                          : id == NVML_GPM_METRIC_DRAM_BW_UTIL    ? 50
                                                                  : 0;
    metric.nvmlReturn = base != 0 ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
    metric.value = base + PlaceOf(request->sample1->device);
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  *set = new nvmlEventSet_st;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t /*device*/, unsigned long long* types) {
  *types = kSupportedEvents;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t set) {
  if ((types & ~kSupportedEvents) != 0) return NVML_ERROR_NOT_SUPPORTED;
  set->types[PlaceOf(device)] |= types;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t* data, unsigned timeout_ms) {
  constexpr unsigned kPollMs = 10;
  const char* path = std::getenv("STANDIN_FAULTS");
  for (unsigned waited = 0; waited < timeout_ms; waited += kPollMs) {
    std::ifstream faults(path != nullptr ? path : "");
    faults.seekg(set->read);
    for (unsigned gpu = 0; faults >> gpu >> data->eventType >> data->eventData;) {
      set->read = faults.tellg();
      data->device = reinterpret_cast<nvmlDevice_t>(&places.at(gpu));
      if ((set->types[gpu] & data->eventType) != 0) return NVML_SUCCESS;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(kPollMs));
  }
  return NVML_ERROR_TIMEOUT;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
