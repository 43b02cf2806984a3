// Explains the few steps or requests that took far longer than the usual ones.
#pragma once

#include <string>
#include <vector>

#include "trace/explain/finding.h"
#include "trace/job/job.h"

namespace tracerd::explain {

struct Outlier {
  job::Request slow;
  job::Request usual;
};

// One finding for each place where the extra time went, unless that is among `ignored`. `noun` is
// "step" or "request".
Findings ExplainOutliers(const job::Job& job, const job::RankProfile& profile,
                         std::vector<Outlier> outliers, std::string_view noun,
                         job::CauseSet ignored);

}  // namespace tracerd::explain
