#pragma once

#include <span>
#include <string>
#include <vector>

#include "trace/store/trace.h"

namespace tracerd::analysis {

// A line for each distinct reason why a source was unavailable or incomplete.
std::vector<std::string> SourceNotes(std::span<const store::Trace* const> traces);

}  // namespace tracerd::analysis
