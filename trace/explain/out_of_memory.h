#pragma once

#include "trace/explain/finding.h"
#include "trace/explain/last_moments.h"
#include "trace/model/failures/out_of_memory.h"

namespace tracerd::explain {

// Such as "out of memory on GPU 0, asking for 2.0 GiB with 1.1 GiB free".
std::string DescribeOutOfMemory(const model::OutOfMemory& error);

// Gives the finding of that death where the memory was, and the advice.
void ExplainOutOfMemory(const job::Job& job, const LastMoments& last,
                        const model::OutOfMemory& error, Finding& finding);

}  // namespace tracerd::explain
