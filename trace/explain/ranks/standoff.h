// Says which ranks wait in which collectives, and for whom.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "trace/explain/finding.h"
#include "trace/explain/ranks/collective_progress.h"

namespace tracerd::explain {

// Such as "ranks 0-2".
std::string NameProcesses(const std::vector<const LastMoments*>& processes);
// Such as ", waiting at train.py:30".
std::string Whereabouts(const LastMoments& last);
void Blame(const LastMoments& last, Finding& finding);

// Fills in the finding. False if no rank waits for another.
bool DescribeStandoff(const CollectiveProgress& progress, Finding& finding);

}  // namespace tracerd::explain
