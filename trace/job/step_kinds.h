// Sorts a rank's steps into kinds by what they did, never by how long they took.
#pragma once

#include <string>
#include <vector>

#include "trace/job/step_traits.h"

namespace tracerd::job {

// Also marks warm-up, outliers and the steps that lack their ops. There is one of `traits` for each
// step, and one of `span_names` for each bit.
void SortSteps(RankProfile& profile, const std::vector<StepTraits>& traits,
               const std::vector<std::string>& span_names);

}  // namespace tracerd::job
