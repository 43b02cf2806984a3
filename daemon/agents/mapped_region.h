#pragma once

#include <memory>

#include "base/status.h"
#include "daemon/decode/region_view.h"

namespace tracerd::agents {

struct MappedRegion {
  std::shared_ptr<void> mapping;
  decode::RegionView view;
};

// Accepts only a memfd that can never raise SIGBUS in us, of the version that the hello named.
absl::StatusOr<MappedRegion> MapUntrustedRegion(int memfd, abi::Version version);

}  // namespace tracerd::agents
