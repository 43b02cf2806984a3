#pragma once

#include "trace/explain/job.h"

namespace tracerd {

// Pairs the ranks' parts in each collective, to tell waiting for the last rank from transfer.
void MatchCollectives(Job& job);

}  // namespace tracerd
