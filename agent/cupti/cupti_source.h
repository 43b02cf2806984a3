// The sources `gpu` and `kernels`: runs CUPTI's Activity API when the daemon asks, on a thread of
// its own, and forwards the records to that thread's ring.
#pragma once

#include <cstdint>
#include <string_view>

namespace tracerd::agent::cupti {

// The backends of torch.profiler. Either may use CUPTI without claiming it.
enum class Profiler : uint8_t { kKineto, kCuspy };

// The agent leaves CUPTI alone while a profiler runs. Returns once it has let go, or has resumed.
void YieldToProfiler(Profiler profiler, bool is_running);

// For a Python job that may never use CUDA: adds the source, which loads nothing until the job has
// loaded the driver. libcupti is then also sought in the packages under these folders, which colons
// separate.
void WatchForCuda(std::string_view package_roots);

}  // namespace tracerd::agent::cupti
