#pragma once

#include "daemon/capture/capture_store.h"
#include "daemon/runtime/settings.h"

namespace tracerd::capture {

// Deletes what is older than `keep-for`. Then, while the rest is larger than `keep-size`, the
// oldest of whoever stores the most, so that no user can push out another's smaller share. The
// newest trace is spared that, as its client is about to fetch it. Returns how many were deleted.
size_t ApplyRetention(CaptureStore& store, const runtime::Limits& limits, int64_t now_us);

}  // namespace tracerd::capture
