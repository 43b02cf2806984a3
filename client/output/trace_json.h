// What a trace holds, as --json prints it.
#pragma once

#include <vector>

#include "trace/analysis/summary.h"

namespace tracerd::output {

void PrintJson(const std::vector<store::Trace>& traces);
void PrintJson(const analysis::Summary& summary);

}  // namespace tracerd::output
