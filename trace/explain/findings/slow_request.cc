// Requests that took far longer than others of their kind.
#include "trace/explain/finders.h"
#include "trace/explain/outliers.h"

namespace tracerd::explain {

void FindSlowRequests(const job::Job& job, Findings& findings) {
  for (const job::RankProfile& profile : job.profiles) {
    std::vector<Outlier> outliers;
    for (const job::RequestKind& kind : profile.requests) {
      for (const job::Request& request : kind.outliers) outliers.push_back({request, kind.median});
    }
    for (Finding& finding : ExplainOutliers(job, profile, outliers, "request", 0)) {
      finding.restates = true;
      findings.push_back(std::move(finding));
    }
  }
}

}  // namespace tracerd::explain
