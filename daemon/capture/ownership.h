// Whose a capture is, and which processes a caller may choose.
#pragma once

#include "daemon/runtime/caller.h"
#include "proto/tracerd.pb.h"

namespace tracerd::capture {

runtime::Owner OwnerOf(const v1::Capture& capture);
// Of a selector that has been through Narrow.
runtime::Owner OwnerOf(const v1::Selector& selector);

// Leaves only processes that the caller may see, and makes `user` a uid. It may ask a name server.
absl::Status Narrow(const runtime::Caller& caller, v1::Selector& selector);

}  // namespace tracerd::capture
