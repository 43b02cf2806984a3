#include "trace/job/job.h"

#include <algorithm>
#include <tuple>

#include "trace/analysis/intervals.h"

namespace tracerd::job {

const Step* StepModel::StepAt(int64_t time) const { return analysis::IntervalAt(steps, time); }

std::vector<const Step*> StepModel::SettledSteps(uint32_t kind) const {
  std::vector<const Step*> settled;
  for (const Step& step : steps) {
    if (step.kind == kind && !step.is_left_out) settled.push_back(&step);
  }
  if (kind != 0 && !settled.empty()) settled.erase(settled.begin());
  return settled;
}

std::vector<Account> Accounts::AccountsOf(CauseSet wanted) const {
  std::vector<Account> merged;
  std::map<std::tuple<std::string_view, std::string_view, uint32_t, bool>, size_t> known;
  for (const Account& account : accounts) {
    if (!IsIn(account.cause, wanted)) continue;
    const auto [entry, is_new] = known.try_emplace(
        {account.name, account.place.file, account.place.line, account.is_sampled}, merged.size());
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

std::vector<Interval> StepModel::JudgedIntervals() const {
  std::vector<Interval> intervals;
  for (const Step& step : steps) {
    if (step.is_left_out) continue;
    if (intervals.empty() || intervals.back().end != step.start) intervals.push_back(step);
    intervals.back().end = step.end;
  }
  return intervals;
}

bool StepModel::Matters(int64_t time, double share) const {
  return time > 0 && static_cast<double>(time) >= share * static_cast<double>(judged_time);
}

}  // namespace tracerd::job
