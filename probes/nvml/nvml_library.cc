#include "probes/nvml/nvml_library.h"

#include <fmt/format.h>

namespace tracerd::probes::nvml {
namespace {

struct ProcessInfo {
  unsigned pid;
  uint64_t used_bytes;
  std::array<unsigned, 2> instance;
};
constexpr size_t kMaxProcesses = 1024;

}  // namespace

std::string NameOf(const Uuid& uuid) {
  std::string name = "GPU";
  for (size_t i = 0; i < uuid.size(); ++i)
    name +=
        fmt::format("{}{:02x}", i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "", uuid[i]);
  return name;
}

bool Library::Start() {
  if (library_ == nullptr) library_ = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  return is_ready_ = is_ready_ || (library_ != nullptr && Call("nvmlInit_v2"));
}

std::vector<Device> Library::Devices() const {
  unsigned count = 0;
  if (!Call("nvmlDeviceGetCount_v2", &count)) return {};
  std::vector<Device> devices(count);
  for (unsigned index = 0; index < count; ++index) {
    if (!Call("nvmlDeviceGetHandleByIndex_v2", index, &devices[index])) devices[index] = nullptr;
  }
  return devices;
}

std::vector<int64_t> Library::ProcessesOn(Device device) const {
  std::vector<ProcessInfo> processes(kMaxProcesses);
  unsigned count = processes.size();
  if (device == nullptr ||
      !Call("nvmlDeviceGetComputeRunningProcesses_v3", device, &count, processes.data())) {
    return {};
  }
  std::vector<int64_t> pids(count);
  for (unsigned i = 0; i < count; ++i) pids[i] = processes[i].pid;
  return pids;
}

}  // namespace tracerd::probes::nvml
