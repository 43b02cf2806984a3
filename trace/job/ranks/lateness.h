// Finds the ranks that the others wait for.
//
// Step times cannot show them, as those are equal on all ranks. Nor can one collective: a rank may
// be late for it only because it waited in another group. But a wait is no part of a rank's own
// time, so the ranks with more of that than their peers are the ones that wait for no one.
#pragma once

#include <span>
#include <vector>

#include "trace/job/job.h"

namespace tracerd::job {

struct LateStep {
  int64_t number = 0;
  int64_t delay = 0;          // what the step would save if its late ranks were like their peers
  int64_t imbalance = 0;      // what it would save if all ranks shared the work evenly
  std::vector<size_t> ranks;  // as indexes, the latest first
};

struct Lateness {
  std::vector<LateStep> steps;
  size_t compared_steps = 0;
  // Those that are late in many of those steps, the latest first. None if they take turns.
  std::vector<size_t> stragglers;
  std::vector<int64_t> own_times;  // each rank's, in all of those steps

  int64_t Delay() const;
};

// It goes by the accounts if every rank has them, and else by the collectives alone.
Lateness CompareRanks(std::span<const RankProfile> ranks);

// The few that explain the job: some that are late, and some that are not. In order.
std::vector<size_t> ChooseRanks(std::span<const RankProfile> ranks, const Lateness& lateness);

}  // namespace tracerd::job
