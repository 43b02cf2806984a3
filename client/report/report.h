// One HTML file that needs nothing else: page.html, with its style, its scripts and the data.
#pragma once

#include <span>
#include <string>

#include "base/progress.h"
#include "base/status.h"
#include "trace/store/trace.h"

namespace tracerd::report {

// Under 5 MB: the smallest flames, slices and rows are left out until it is.
absl::StatusOr<std::string> MakeReport(std::span<store::Trace> traces, std::optional<int64_t> step,
                                       const Progress& progress);

}  // namespace tracerd::report
