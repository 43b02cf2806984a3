// What the agent asks of the CUDA driver. It never initialises it.
#pragma once

#include <cstdint>

namespace tracerd::agent::cupti {

enum class DriverState : uint8_t {
  kAbsent,
  kNotInitialized,
  kReady,
  kForked,  // it was initialised in a parent, and so never will be in this process
};

// Ask before any CUPTI call: without a driver, some versions of CUPTI crash. Unless `may_load`, a
// driver that the job has not loaded counts as not initialised. Call on one thread only.
DriverState ProbeDriver(bool may_load);

// For the injection, during which the driver must not be called.
void NoteDriverIsInitialized();

// The newest major version of CUDA that it supports, or 0 before a probe has found that.
int DriverMajor();

// Puts each GPU in the dictionary. Call once a probe has found the driver ready.
void DescribeDevices();

}  // namespace tracerd::agent::cupti
