// Whether a capture may start: its request, the daemon's limits and its owner's quotas.
#pragma once

#include <span>

#include "daemon/runtime/caller.h"
#include "daemon/runtime/settings.h"
#include "proto/tracerd.pb.h"

namespace tracerd::capture {

// Also turns `start_at_us` into a delay.
absl::Status CheckRequest(v1::StartCaptureRequest& request, const runtime::Limits& limits);
absl::Status CheckKey(const std::string& key);

// `running` has the owner of each running capture.
absl::Status CheckCaptureCount(const runtime::Owner& owner, std::span<const runtime::Owner> running,
                               const runtime::Settings& settings);

// How many more bytes the owner may store, who has `used` already. Never a useless few.
// `promised` is what all owners' unfinished snapshots may yet take.
absl::StatusOr<uint64_t> RoomOnDisk(const runtime::Owner& owner, uint64_t used, uint64_t promised,
                                    uint64_t min_free, const runtime::Settings& settings);

}  // namespace tracerd::capture
