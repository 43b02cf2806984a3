#include "trace/job/job.h"

#include <algorithm>
#include <tuple>

namespace tracerd::job {

const Step* RankProfile::StepAt(int64_t time) const {
  const auto after = std::partition_point(steps.begin(), steps.end(),
                                          [&](const Step& step) { return step.start <= time; });
  return after != steps.begin() && time < std::prev(after)->end ? &*std::prev(after) : nullptr;
}

std::vector<Account> RankProfile::AccountsOf(CauseSet wanted) const {
  std::vector<Account> merged;
  std::map<std::tuple<std::string_view, std::string_view, uint32_t>, size_t> known;
  for (const Account& account : accounts) {
    if (!IsIn(account.cause, wanted)) continue;
    const auto [entry, is_new] =
        known.try_emplace({account.name, account.place.file, account.place.line}, merged.size());
    if (is_new) {
      merged.push_back(account);
    } else {
      merged[entry->second].time += account.time;
      merged[entry->second].calls += account.calls;
    }
  }
  std::stable_sort(merged.begin(), merged.end(),
                   [](const Account& a, const Account& b) { return a.time > b.time; });
  return merged;
}

bool RankProfile::Matters(int64_t time, double share) const {
  return time > 0 && static_cast<double>(time) >= share * static_cast<double>(judged_time);
}

}  // namespace tracerd::job
