#include "client/fleet/same_steps.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace tracerd::fleet {

uint64_t ChooseCommonStep(std::span<const v1::Process> processes, double lead_us) {
  constexpr double kShortestStepUs = 10;
  const v1::Process* first = nullptr;
  std::set<int32_t> ranks;
  uint64_t least = UINT64_MAX;
  uint64_t most = 0;
  double margin = 0;
  for (const v1::Process& process : processes) {
    if (process.steps() == 0) continue;
    if (first == nullptr) first = &process;
    if (!process.has_rank() || !ranks.insert(process.rank()).second ||
        process.job() != first->job() || process.step_rule() != first->step_rule())
      return 0;
    least = std::min(least, process.steps());
    most = std::max(most, process.steps());
    if (process.has_step_us())
      margin = std::max(margin, lead_us / std::max(process.step_us(), kShortestStepUs));
  }
  const auto steps_ahead = static_cast<uint64_t>(std::ceil(margin)) + 1;
  // Ranks that are further apart, such as a server's replicas, would wait long for the one in
  // front.
  return ranks.size() > 1 && most - least <= steps_ahead ? most + steps_ahead : 0;
}

}  // namespace tracerd::fleet
