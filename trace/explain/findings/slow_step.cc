// Steps that took far longer than others of their kind, for a reason that no other finding gives.
#include "trace/explain/finders.h"
#include "trace/explain/outliers.h"

namespace tracerd::explain {
namespace {

job::Request AsRequest(const job::Step& step) {
  return {step, "step " + std::to_string(step.number), ""};
}

void AddOutliers(std::vector<const job::Step*> steps, std::vector<Outlier>& outliers) {
  if (steps.empty()) return;
  std::stable_sort(steps.begin(), steps.end(), [](const job::Step* a, const job::Step* b) {
    return a->length() < b->length();
  });
  const size_t middle = (steps.size() - 1) / 2;
  // A flight recorder's step without ops must not be compared with one that has them.
  const auto usual_like = [&](const job::Step* slow) {
    const auto like = std::find_if(
        steps.begin() + static_cast<ptrdiff_t>(middle), steps.end(), [&](const job::Step* step) {
          return (step->causes[job::Cause::kOp] > 0) == (slow->causes[job::Cause::kOp] > 0);
        });
    return (*like)->length() / 2 < steps[middle]->length() ? *like : steps[middle];
  };
  for (const job::Step* step : steps) {
    if (step->is_outlier) {
      outliers.push_back({AsRequest(*step), AsRequest(*usual_like(step))});
    }
  }
}

}  // namespace

void FindSlowSteps(const job::Job& job, Findings& findings) {
  constexpr job::CauseSet kCommon =
      job::AnyOf(job::Cause::kPython, job::Cause::kOp, job::Cause::kKernel);
  for (const job::RankProfile& profile : job.profiles) {
    if (!profile.requests.empty()) continue;
    // A rank that waits is slow because another is. That one gets the finding.
    job::CauseSet explained = job::kWaitingForPeers;
    for (Finding& finding : findings) {
      if (!finding.Blames(profile)) continue;
      explained |= finding.kind == "straggler" ? finding.causes : finding.causes & ~kCommon;
    }
    std::vector<Outlier> outliers;
    for (uint32_t kind = 0; kind < profile.kinds.size(); ++kind)
      AddOutliers(profile.SettledSteps(kind), outliers);
    for (Finding& finding : ExplainOutliers(job, profile, outliers, "step", explained)) {
      // These steps are only the worst of those that another finding counts.
      const auto has_more = [&](const Finding& other) {
        return other.profile == &profile && !other.place.empty() && other.IsAt(finding.place) &&
               (other.kind == "slowdown" || finding.cost < other.cost - other.cost / 5);
      };
      if (finding.urgency != Urgency::kTrigger && std::ranges::any_of(findings, has_more)) continue;
      finding.restates = true;
      findings.push_back(std::move(finding));
    }
  }
}

}  // namespace tracerd::explain
