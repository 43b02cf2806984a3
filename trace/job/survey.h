// The first pass over the traces: which processes run steps, what kinds of step and request they
// have, and which collectives they took part in.
#pragma once

#include <deque>
#include <vector>

#include "base/for_each.h"
#include "trace/job/job.h"
#include "trace/job/reader.h"

namespace tracerd::job {

// Fills in all but the accounts. A process that has neither steps nor work gets no steps at all.
RankProfile Survey(Reader& reader, uint32_t process);

// The processes that do the job's work, by rank. They point into `readers`.
std::vector<RankProfile> FindRanks(std::deque<Reader>& readers, const ForEach& for_each = OneByOne);

}  // namespace tracerd::job
