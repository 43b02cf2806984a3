// Copies that only rearrange a tensor: contiguous(), a reshape that cannot be a view, and cuDNN's
// conversions between NCHW and NHWC.
#include "trace/explain/finders.h"
#include "trace/explain/wording.h"

namespace tracerd::explain {

void FindLayoutConversions(const job::RankProfile& profile, Findings& findings) {
  constexpr int64_t kLeastPerStep = 500'000;
  Finding finding =
      FindingAbout(profile, job::AnyOf(job::Cause::kLayout, job::Cause::kLayoutKernel));
  const double share = profile.gpu ? kNotableShare : kLargeShare;
  if (!profile.Matters(finding.cost, share) || finding.each < kLeastPerStep) return;
  const std::vector<job::Account> accounts = profile.AccountsOf(finding.causes);
  const job::Account& worst = accounts.front();
  finding.place = worst.place;
  finding.text =
      fmt::format("layout conversions take {}, most of all in {}{}", PerStep(profile, finding.cost),
                  worst.name, Clause("from", worst.place));
  finding.evidence = ListAccounts(profile, accounts);
  finding.advice = worst.meaning.Has(model::Meaning::kConvolution)
                       ? "keep the model and its inputs in memory_format=torch.channels_last"
                       : "make the tensor in the layout that its user needs, or drop the transpose";
  findings.push_back(std::move(finding));
}

}  // namespace tracerd::explain
