// What the core needs of a GPU vendor's code. The backend that is linked in defines it.
#pragma once

#include "agent/core/plugin.h"

namespace tracerd::agent {

Source* GetGpuSource();

}  // namespace tracerd::agent
