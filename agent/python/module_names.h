// Finds each nn.Module's class, its path in its model, and serial numbers for both. It runs no
// Python code of its own, and keeps no module alive. Call with the GIL.
#pragma once

#include <cstdint>

#include "proto/shm_abi.h"

namespace tracerd::agent::python {

struct ModuleName {
  uint32_t entry = 0;
  abi::Word instance = 0;
};

// Call first, with torch.nn.Module.
void SetModuleClass(void* type);
bool IsModule(void* object);

// The modules that `frame` and its callers are methods of show which model it is part of. Paths are
// looked up again in each capture, as a model may have changed.
ModuleName NameModule(void* module, void* frame);

}  // namespace tracerd::agent::python
