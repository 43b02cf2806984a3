// Sorts a rank's steps into kinds by what they did, never by how long they took.
#pragma once

#include <string>
#include <vector>

#include "trace/job/job.h"

namespace tracerd::job {

struct StepTraits {
  enum class Tokens : uint8_t { kUnknown, kOne, kMany };

  uint64_t spans = 0;  // a bit for each name of user span that began in it
  uint32_t ops = 0;
  uint32_t gradless_arithmetic = 0;
  uint32_t entry = 0;  // the frame that called the model
  Tokens tokens = Tokens::kUnknown;
  bool has_backward = false;
  bool has_optimizer = false;
};

// Also marks warm-up, and the steps that lack their ops. There is one of `traits` for each step,
// and one of `span_names` for each bit.
void SortSteps(RankProfile& profile, const std::vector<StepTraits>& traits,
               const std::vector<std::string>& span_names);

}  // namespace tracerd::job
