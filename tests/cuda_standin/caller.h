#pragma once

#include <dlfcn.h>

#include <string_view>

namespace standin {

// The path of the library or program that holds this address.
inline std::string_view FileOf(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
}

inline bool IsKineto(const void* caller) { return FileOf(caller).ends_with("/libtorch_cpu.so"); }

}  // namespace standin
