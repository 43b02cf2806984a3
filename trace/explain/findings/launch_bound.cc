// Kernels that end sooner than the host can launch the next.
#include "trace/explain/finders.h"
#include "trace/explain/wording.h"

namespace tracerd::explain {

void FindLaunchBound(const job::RankProfile& profile, Findings& findings) {
  Finding finding = FindingAbout(profile, job::AnyOf(job::Cause::kLaunch));
  if (!profile.gpu || !profile.Matters(finding.cost, kLargeShare)) return;
  const job::GpuUse& gpu = *profile.gpu;
  const std::vector<job::Account> accounts = profile.AccountsOf(finding.causes);
  finding.place = accounts.front().place;
  finding.text = fmt::format(
      "{} the GPU spends {} waiting for launches; it runs {} of median {}, {} CUDA graphs",
      profile.Matters(finding.cost, 1.0 / 3) ? "launch-bound:" : "in launch-bound stretches",
      PerStep(profile, finding.cost), Plural(gpu.kernels, "kernel"),
      FormatDuration(gpu.median_kernel), gpu.uses_graphs ? "some in" : "with no");
  finding.evidence = ListAccounts(profile, accounts);
  finding.evidence.insert(finding.evidence.begin(),
                          "in those gaps, each under 1 ms, the host spent:");
  finding.advice =
      "replay the step as a CUDA graph (torch.compile(mode=\"reduce-overhead\")), fuse ops, or use "
      "larger batches";
  findings.push_back(std::move(finding));
}

}  // namespace tracerd::explain
