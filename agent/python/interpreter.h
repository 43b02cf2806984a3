// Reaches the CPython in this process without linking to it.
#pragma once

#include <cstddef>

#include "proto/python_offsets.h"

namespace tracerd::agent::python {

// The field of type T at `offset` in one of the interpreter's structs.
template <typename T>
T& Field(void* object, ptrdiff_t offset) {
  return *reinterpret_cast<T*>(static_cast<char*>(object) + offset);
}

inline void* TypeOf(void* object) { return Field<void*>(object, abi::kObjectType); }

}  // namespace tracerd::agent::python
