// What the core needs of a GPU vendor's code. The backend that is linked in defines it.
#pragma once

#include "agent/core/plugin.h"

namespace tracerd::agent {

// Any of these may be called before the source has been added. Only AwaitStart waits.
class GpuBackend : public Source {
 public:
  // The job may use a GPU, so a driver that it has not loaded yet may be looked for.
  virtual void OnJobUsesGpu() {}
  // Before Apply: some window wants one of kDeviceSources, now or in a later step.
  virtual void Expect(bool /*is_expected*/) {}
  // Those for which a window need not wait: they record, or cannot, or are overdue.
  virtual SourceSet Ready() { return kDeviceSources; }
  // Whether one that was applied is not ready. Settle does not wait for that.
  virtual bool IsStarting() { return false; }
  virtual void AwaitStart() {}

  // The next Settle also gets the records that the device's library holds back.
  enum class Urgency : uint8_t {
    kNone,
    kWaitForWork,  // those of work that ends within a moment
    kCutWorkShort  // all, though work that still runs then never gets its end
  };
  virtual void CatchUp(Urgency /*urgency*/) {}

 protected:
  ~GpuBackend() = default;
};

GpuBackend& GetGpuBackend();

}  // namespace tracerd::agent
