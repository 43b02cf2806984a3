// Requests that took far longer than others of their kind.
#include "trace/explain/finders.h"
#include "trace/explain/outliers.h"

namespace tracerd {

void FindSlowRequests(const Job& job, Findings& findings) {
  for (const RankProfile& profile : job.profiles) {
    std::vector<Outlier> outliers;
    for (const RequestKind& kind : profile.requests) {
      for (const Request& request : kind.slowest) {
        if (IsOutlier(request.length(), kind.median.length(), kind.spread)) {
          outliers.push_back({request, kind.median});
        }
      }
    }
    for (Finding& finding : ExplainOutliers(job, profile, outliers, "request", 0)) {
      finding.restates = true;
      findings.push_back(std::move(finding));
    }
  }
}

}  // namespace tracerd
