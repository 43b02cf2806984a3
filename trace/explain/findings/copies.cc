// Copies and memsets during which the GPU runs no kernel.
#include "trace/explain/finders.h"
#include "trace/explain/wording.h"

namespace tracerd::explain {

void FindExposedCopies(const job::RankProfile& profile, Findings& findings) {
  Finding finding = FindingAbout(profile, job::AnyOf(job::Cause::kCopy));
  if (!profile.Matters(finding.cost, 2 * kLargeShare)) return;
  const std::vector<job::Account> accounts = profile.AccountsOf(finding.causes);
  finding.place = accounts.front().place;
  finding.text = fmt::format(
      "the GPU spends {} on copies and runs no kernel meanwhile, most of all in {}{}",
      PerStep(profile, finding.cost), accounts.front().name, Clause("from", finding.place));
  finding.evidence = ListAccounts(profile, accounts);
  finding.advice =
      "keep that data on the GPU, make it smaller, or copy it ahead of time on another stream";
  findings.push_back(std::move(finding));
}

}  // namespace tracerd::explain
