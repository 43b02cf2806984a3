#pragma once

#include "trace/explain/explain.h"

namespace tracerd::explain {

Verdict Judge(const job::Job& job);

// Also gives findings their doubts.
std::vector<std::string> ListCaveats(const job::Job& job, Findings& findings, bool is_judged);

}  // namespace tracerd::explain
