#pragma once

#include <string>

#include "proto/shm_abi.h"

namespace tracerd::decode {

// torch.profiler's three arguments on how well a kernel can fill the device, each after ", ".
// Empty if either record is implausible.
std::string FormatOccupancy(const abi::DeviceRecord& kernel, const abi::DeviceEntry& device);

}  // namespace tracerd::decode
