#pragma once

#include "trace/analysis/collectives.h"
#include "trace/job/job.h"

namespace tracerd::job {

// Takes the transfers that ended from a process's index.
void ListCollectives(const Reader& reader, const analysis::Collectives& index, Communication& out);

// Pairs the ranks' parts in each collective, to tell waiting for the last rank from transfer.
CollectiveTotals MatchCollectives(std::span<RankProfile> profiles);

}  // namespace tracerd::job
