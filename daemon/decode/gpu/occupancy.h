#pragma once

#include "proto/shm_abi.h"
#include "trace/model/args.h"

namespace tracerd::decode {

// Adds torch.profiler's three arguments on how well a kernel can fill the device, unless either
// record is implausible.
void AddOccupancy(const abi::DeviceRecord& kernel, const abi::DeviceEntry& device,
                  model::ArgsBuilder& args);

}  // namespace tracerd::decode
