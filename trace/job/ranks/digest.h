// Reduces each rank to its steps and its collectives. That is enough to compare thousands of them,
// and then only the few that matter are read in full.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "base/for_each.h"
#include "trace/job/job.h"
#include "trace/job/reader.h"

namespace tracerd::job {

// Of each process that has a rank and collectives, by rank. They have no kinds and no accounts.
std::vector<RankProfile> Digest(std::deque<Reader>& readers, const ForEach& for_each);

// For each step: the time in which the rank was in no collective.
std::vector<int64_t> TimeOutsideCollectives(const RankProfile& profile);

}  // namespace tracerd::job
