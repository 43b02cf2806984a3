// Makes the shared memory that proto/shm_abi.h describes.
#pragma once

#include "agent/core/guest.h"
#include "proto/shm_abi.h"

namespace tracerd::agent {

// Never unmapped, since a thread may be writing to it. The mapping is absent in a forked child.
struct SharedRegion {
  GuestFd memfd;
  abi::Region* region = nullptr;
};

// `region` is null on failure.
SharedRegion CreateRegion();

}  // namespace tracerd::agent
