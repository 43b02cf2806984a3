#pragma once

#include <vector>

#include "client/tracectl/options.h"
#include "trace/store/trace.h"

namespace tracerd {

// The traces that the command line names, cut down by its filters. Their warnings go to stderr.
absl::StatusOr<std::vector<Trace>> OpenAndSelect(const Options& options);

}  // namespace tracerd
