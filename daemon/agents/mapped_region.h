#pragma once

#include <memory>

#include "base/status.h"
#include "proto/shm_abi.h"

namespace tracerd::agents {

// Every byte of it is the agent's to change, at any time.
using MappedRegion = std::unique_ptr<abi::Region, void (*)(abi::Region*)>;

// Accepts only a memfd that can never raise SIGBUS in us.
absl::StatusOr<MappedRegion> MapUntrustedRegion(int memfd);

}  // namespace tracerd::agents
