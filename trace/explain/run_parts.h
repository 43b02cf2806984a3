// Divides a whole run, and not only its judged steps.
#pragma once

#include <array>
#include <string_view>

#include "trace/job/job.h"

namespace tracerd::explain {

enum class RunPart : uint8_t { kStartUp, kCompilation, kSteps, kEvaluation, kCheckpoints, kEnding };
inline constexpr std::array<job::CauseName, 6> kRunPartNames = {
    {{"start_up", "start-up"},
     {"compilation", "compilation"},
     {"steps", "steps"},
     {"evaluation", "evaluation"},
     {"checkpoints", "checkpoints"},
     {"ending", "after the last step"}}};

struct Run {
  // They add up to all that was recorded of the process.
  job::TimesBy<RunPart, kRunPartNames.size()> parts;
  job::Interval start_up;  // empty unless the recording began with the job
  job::Interval ending;
  int64_t imports = 0;  // in start-up
};

Run DivideRun(const job::RankProfile& profile);

// The steps that evaluate, and what that added to each.
std::vector<std::pair<const job::Step*, int64_t>> FindEvaluations(const job::RankProfile& profile);

}  // namespace tracerd::explain
