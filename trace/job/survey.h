// The first pass over the traces: which processes run steps, what kinds of step and request they
// have, and which collectives they took part in.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "trace/job/job.h"
#include "trace/job/reader.h"

namespace tracerd::job {

// By rank. They point into `readers`, which gets one for each trace.
std::vector<RankProfile> FindRanks(std::span<store::Trace> traces, std::deque<Reader>& readers);

}  // namespace tracerd::job
