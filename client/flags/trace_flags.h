#pragma once

#include <filesystem>
#include <vector>

#include "client/tracectl/options.h"
#include "trace/store/trace.h"

namespace tracerd {

// The traces that the command line names, cut down by its filters. Their warnings go to stderr.
absl::StatusOr<std::vector<Trace>> OpenAndSelect(const Options& options);

// An error if writing one of those files would replace a trace that the command line names.
absl::Status RefuseToReplaceInputs(const Options& options,
                                   const std::vector<std::filesystem::path>& outputs);

}  // namespace tracerd
