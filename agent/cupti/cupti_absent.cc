// Takes the place of cupti_source.cc in a build without CUDA's headers.
#include "agent/core/agent.h"
#include "agent/core/gpu_backend.h"
#include "agent/cupti/cupti_source.h"

namespace tracerd::agent::cupti {
namespace {

class AbsentSource final : public GpuBackend {
 public:
  void Apply(SourceSet wanted) override {
    if ((wanted & kDeviceSources) == 0) return;
    Note(kSourceKernels,
         "this agent was built without CUDA's headers; rebuild it with ./dev build");
  }
};

AbsentSource absent;

}  // namespace

void YieldToProfiler(Profiler /*profiler*/, bool /*is_running*/) {}

void WatchForCuda(std::string_view /*package_roots*/) {}

}  // namespace tracerd::agent::cupti

namespace tracerd::agent {

GpuBackend& GetGpuBackend() { return cupti::absent; }

}  // namespace tracerd::agent
