// The `gpu` source: runs CUPTI's Activity API when the daemon asks, on a thread of its own, and
// forwards the records to that thread's ring.
#pragma once

#include "agent/core/plugin.h"

namespace tracerd::agent::cupti {

Source* GetSource();

}  // namespace tracerd::agent::cupti
