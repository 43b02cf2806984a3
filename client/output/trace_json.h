// What a trace holds, as --json prints it.
#pragma once

#include <vector>

#include "trace/analysis/summary.h"

namespace tracerd {

void PrintJson(const std::vector<Trace>& traces);
void PrintJson(const Summary& summary);

}  // namespace tracerd
