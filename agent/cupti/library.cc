#include "agent/cupti/library.h"

#include <cupti_version.h>
#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <cstring>
#include <string_view>

#include "agent/core/dictionary.h"
#include "agent/core/find_symbol.h"

namespace tracerd::agent::cupti {
namespace {

constexpr uint32_t kOldestVersion = 18;  // CUDA 12.1

void* FindLoadedCopy() {
  std::string path;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* found) {
        const std::string_view name = info->dlpi_name;
        const std::string_view file = name.substr(name.rfind('/') + 1);
        if (!file.starts_with("libcupti.") && !file.starts_with("libcupti-")) return 0;
        *static_cast<std::string*>(found) = name;
        return 1;
      },
      &path);
  return path.empty() ? nullptr : dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD);
}

void* OpenCupti() {
  if (void* loaded = FindLoadedCopy()) return loaded;
  const char* chosen = std::getenv("CUDA_HOME");
  const std::string home = chosen != nullptr ? chosen : "/usr/local/cuda";
  for (const std::string& folder :
       {std::string(), home + "/lib64/", home + "/extras/CUPTI/lib64/"}) {
    for (const char* name : {"libcupti.so.13", "libcupti.so.12"}) {
      if (void* opened = dlopen((folder + name).c_str(), RTLD_NOW | RTLD_LOCAL)) return opened;
    }
  }
  return nullptr;
}

}  // namespace

DriverState ProbeDriver() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  CUresult (*get_version)(int*) = nullptr;
  CUresult (*count_devices)(int*) = nullptr;
  int answer = 0;
  if (driver == nullptr || !FindSymbol(driver, "cuDriverGetVersion", get_version) ||
      get_version(&answer) != CUDA_SUCCESS) {
    return DriverState::kAbsent;
  }
  const bool asleep = FindSymbol(driver, "cuDeviceGetCount", count_devices) &&
                      count_devices(&answer) == CUDA_ERROR_NOT_INITIALIZED;
  return asleep ? DriverState::kNotInitialized : DriverState::kReady;
}

// None of these calls needs or makes a context.
void DescribeDevices() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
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

std::string LoadLibrary(Library& library) {
  void* so = OpenCupti();
  if (so == nullptr) {
    return "libcupti.so.13 or .12 was not found; set CUDA_HOME, or add its folder to the job's "
           "LD_LIBRARY_PATH";
  }
  decltype(&cuptiGetVersion) get_version = nullptr;
  const bool complete =
      FindSymbol(so, "cuptiGetVersion", get_version) &&
      FindSymbol(so, "cuptiGetResultString", library.result_string) &&
      FindSymbol(so, "cuptiGetCallbackName", library.callback_name) &&
      FindSymbol(so, "cuptiSubscribe", library.subscribe) &&
      FindSymbol(so, "cuptiUnsubscribe", library.unsubscribe) &&
      FindSymbol(so, "cuptiEnableCallback", library.enable_callback) &&
      FindSymbol(so, "cuptiGetGraphNodeId", library.graph_node_id) &&
      FindSymbol(so, "cuptiSetThreadIdType", library.set_thread_id_type) &&
      FindSymbol(so, "cuptiActivityRegisterTimestampCallback", library.register_clock) &&
      FindSymbol(so, "cuptiActivityRegisterCallbacks", library.register_buffers) &&
      FindSymbol(so, "cuptiActivityEnable", library.enable) &&
      FindSymbol(so, "cuptiActivityDisable", library.disable) &&
      FindSymbol(so, "cuptiActivityFlushAll", library.flush) &&
      FindSymbol(so, "cuptiActivityGetNextRecord", library.next_record) &&
      FindSymbol(so, "cuptiActivityGetNumDroppedRecords", library.dropped_records);
  if (!complete || get_version(&library.version) != CUPTI_SUCCESS ||
      library.version < kOldestVersion) {
    return "the job's libcupti is too old; tracerd needs the one from CUDA 12.1 or later";
  }
  FindSymbol(so, "cuptiActivityEnableCudaEventDeviceTimestamps", library.enable_event_times);
  FindSymbol(so, "cuptiActivityEnableRuntimeApi", library.enable_runtime_call);
  FindSymbol(so, "cuptiActivityEnableDriverApi", library.enable_driver_call);
  return {};
}

}  // namespace tracerd::agent::cupti
