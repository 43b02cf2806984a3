#include "trace/explain/finding.h"

#include <algorithm>
#include <set>

namespace tracerd::explain {

std::vector<int32_t> Finding::RanksAtFault() const {
  std::set<int32_t> all(ranks.begin(), ranks.end());
  if (rank) all.insert(*rank);
  return {all.begin(), all.end()};
}

bool Finding::Blames(const job::RankProfile& other) const {
  return &other == profile || std::ranges::count(ranks, other.rank) != 0;
}

Finding FindingAbout(const job::RankProfile& profile, job::CauseSet causes) {
  Finding finding;
  finding.profile = &profile;
  finding.rank = profile.rank;
  finding.pid = profile.pid;
  finding.causes = causes;
  finding.cost = profile.causes.Sum(causes);
  finding.count = profile.judged_steps;
  finding.each = finding.cost / std::max<int64_t>(static_cast<int64_t>(profile.judged_steps), 1);
  return finding;
}

}  // namespace tracerd::explain
