#pragma once

#include "daemon/runtime/settings.h"

namespace tracerd {

// Runs the daemon until it is told to end. SIGHUP reads `sources` again.
absl::Status Serve(const runtime::SettingSources& sources, const runtime::Settings& settings);

}  // namespace tracerd
