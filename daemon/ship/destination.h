// Where files are shipped to: a directory, or an S3 bucket.
#pragma once

#include <functional>
#include <string>

#include "daemon/runtime/settings.h"

namespace tracerd::ship {

// Called at the start, so that a mistake is not first found an hour later. It does not connect.
absl::Status CheckDestination(const runtime::ShipSettings& settings);

// The file appears whole or not at all, in place of any with that key.
absl::Status Put(const runtime::ShipSettings& settings, const std::string& key, int file,
                 const std::function<bool()>& should_give_up);

}  // namespace tracerd::ship
