// Kernels that end sooner than the host can launch the next.
#include "trace/explain/finders.h"
#include "trace/explain/wording.h"

namespace tracerd {

void FindLaunchBound(const Runner& runner, Findings& findings) {
  Finding finding = runner.About(AnyOf(Cause::kLaunch));
  if (!runner.gpu || !runner.Matters(finding.cost, kLargeShare)) return;
  const GpuUse& gpu = *runner.gpu;
  const std::vector<Account> accounts = runner.AccountsOf(finding.causes);
  finding.place = accounts.front().place;
  finding.text = fmt::format(
      "{} the GPU spends {} waiting for launches; it runs {} of median {}, {} CUDA graphs",
      runner.Matters(finding.cost, 1.0 / 3) ? "launch-bound:" : "in launch-bound stretches",
      PerStep(runner, finding.cost), Plural(gpu.kernels, "kernel"),
      FormatDuration(gpu.median_kernel), gpu.uses_graphs ? "some in" : "with no");
  finding.evidence = ListAccounts(runner, accounts);
  finding.evidence.insert(finding.evidence.begin(),
                          "in those gaps, each under 1 ms, the host spent:");
  finding.advice =
      "replay the step as a CUDA graph (torch.compile(mode=\"reduce-overhead\")), fuse ops, or use "
      "larger batches";
  findings.push_back(std::move(finding));
}

}  // namespace tracerd
