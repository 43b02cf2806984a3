#include "trace/explain/finding.h"

#include <algorithm>

namespace tracerd::explain {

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
