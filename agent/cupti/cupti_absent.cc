// Takes the place of cupti_source.cc in a build without CUDA's headers.
#include "agent/core/agent.h"
#include "agent/core/gpu_backend.h"
#include "agent/cupti/cupti_source.h"

namespace tracerd::agent::cupti {
namespace {

class AbsentSource final : public Source {
 public:
  void Apply(SourceSet wanted) override {
    if ((wanted & kSourceGpu) != 0) {
      Note(kSourceGpu, "this agent was built without CUDA's headers; rebuild it with ./dev build");
    }
  }
};

AbsentSource absent;

}  // namespace

void YieldToProfiler(bool /*is_running*/) {}

}  // namespace tracerd::agent::cupti

namespace tracerd::agent {

Source* GetGpuSource() { return &cupti::absent; }

}  // namespace tracerd::agent
