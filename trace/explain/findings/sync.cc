// The host waits for the GPU, as in .item() or a pageable copy. The wait itself costs nothing while
// the GPU works. The cost is the idle time after it, which a host that ran ahead would have filled.
#include "trace/explain/drill_down.h"
#include "trace/explain/finders.h"
#include "trace/explain/wording.h"

namespace tracerd::explain {

void FindSynchronisation(const job::RankProfile& profile, Findings& findings) {
  Finding finding = FindingAbout(profile, job::AnyOf(job::Cause::kSync));
  if (!profile.Matters(finding.cost, kNotableShare)) return;
  const std::vector<job::Account> accounts = profile.AccountsOf(finding.causes);
  const job::Account& worst = accounts.front();
  finding.place = worst.place;
  finding.text = fmt::format("the GPU loses {} because the host waits for it in {}{}",
                             PerStep(profile, finding.cost), worst.name, Clause("at", worst.place));
  // A call of CUDA's outside any op has no stack.
  if (const auto function =
          worst.place.empty() ? FindFunction(profile, job::Cause::kSync) : std::nullopt) {
    finding.place = function->first;
    finding.text += ", called from " + job::FunctionAndPlace(finding.place);
  }
  finding.evidence = ListAccounts(profile, accounts);
  const bool is_copy = worst.meaning.role == model::Role::kCopy;
  finding.advice = is_copy ? "copy from pinned memory (pin_memory=True), with non_blocking=True"
                           : "keep the value on the GPU, and read it only every so many steps";
  findings.push_back(std::move(finding));
}

}  // namespace tracerd::explain
