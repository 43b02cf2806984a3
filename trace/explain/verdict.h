#pragma once

#include "trace/explain/explain.h"

namespace tracerd {

Verdict Judge(const Job& job);

// Also gives findings their doubts.
std::vector<std::string> ListCaveats(const Job& job, Findings& findings);

}  // namespace tracerd
