#pragma once

#include <dlfcn.h>

namespace tracerd::agent {

template <typename Pointer>
bool FindSymbol(void* library, const char* name, Pointer& pointer) {
  pointer = reinterpret_cast<Pointer>(dlsym(library, name));
  return pointer != nullptr;
}

}  // namespace tracerd::agent
