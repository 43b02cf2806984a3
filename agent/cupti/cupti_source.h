// The `gpu` source: runs CUPTI's Activity API when the daemon asks, on a thread of its own, and
// forwards the records to that thread's ring.
#pragma once

namespace tracerd::agent::cupti {

// torch.profiler may use CUPTI without claiming it. While it runs, and for the rest of any capture
// that it has interrupted, we leave CUPTI alone. Returns once we have let go.
void YieldToProfiler(bool is_running);

}  // namespace tracerd::agent::cupti
