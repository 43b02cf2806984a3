// NVML, loaded at run time. Its structs are declared where they are used, so that the daemon builds
// without nvml.h. The tests' stand-in is compiled with it.
#pragma once

#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tracerd::probes::nvml {

using Uuid = std::array<uint8_t, 16>;
using Device = void*;

// Such as "GPU-a0a1a2a3-...".
std::string NameOf(const Uuid& uuid);

// Any call can hang on a sick GPU, so only threads that nothing waits for may use one.
class Library {
 public:
  // Until this is true, no call may be made.
  bool Start();

  // False if it failed, or if this NVML lacks the function.
  template <typename... Arguments>
  bool Call(const char* name, Arguments... arguments) const {
    return Result(name, arguments...) == 0;
  }
  template <typename... Arguments>
  int Result(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
    return function != nullptr ? function(arguments...) : -1;
  }

  // In NVML's order. One that cannot be opened is null.
  std::vector<Device> Devices() const;
  // The processes that have it open, by their ids on the host.
  std::vector<int64_t> ProcessesOn(Device device) const;

 private:
  void* library_ = nullptr;
  bool is_ready_ = false;
};

}  // namespace tracerd::probes::nvml
