// The GPU's idle time that no other finding explains: long stretches of host work, and work that
// was launched but does not start.
#include "base/statistics.h"
#include "trace/explain/busy_lines.h"
#include "trace/explain/drill_down.h"
#include "trace/explain/finders.h"
#include "trace/explain/wording.h"

namespace tracerd::explain {

namespace {

void NameFunction(const job::RankProfile& profile, Finding& finding) {
  const auto function = FindFunction(profile, job::Cause::kPython);
  if (!function) return;
  const auto& [place, share] = *function;
  finding.place = place;
  finding.text = fmt::format("the GPU idles {} in long gaps, most of all while the host is in {}",
                             PerStep(profile, finding.cost), job::FunctionAndPlace(place));
  finding.evidence = {
      fmt::format("{} of that is in the function, outside operators",
                  PerStep(profile, Scaled(profile.causes[job::Cause::kPython], share)))};
}

}  // namespace

void FindGpuIdle(const job::RankProfile& profile, Findings& findings) {
  if (!profile.gpu) return;
  if (Finding finding = FindingAbout(profile, job::AnyOf(job::Cause::kPython, job::Cause::kOp));
      profile.Matters(finding.cost, kLargeShare)) {
    const std::vector<job::Account> accounts = profile.AccountsOf(finding.causes);
    const job::Account& worst = accounts.front();
    const bool is_op = !worst.name.empty();
    finding.place = worst.place;
    finding.text = fmt::format(
        "the GPU idles {} in long gaps while the host works, most of all in {}{}",
        PerStep(profile, finding.cost), is_op ? worst.name : job::NameOf(job::Cause::kPython).text,
        Clause(is_op              ? "from"
               : worst.is_sampled ? "at"
                                  : "before",
               worst.place));
    finding.evidence = ListAccounts(profile, accounts);
    finding.advice = "do that work ahead of time, on another thread or on the GPU";
    if (const std::vector<BusyLine> lines = FindBusyLines(profile, profile.gaps);
        worst.is_sampled && !lines.empty() && lines.front().time >= worst.time / 2) {
      finding.place = lines.front().place;
      finding.text = fmt::format("the GPU idles {} in long gaps, most of all while the host is {}",
                                 PerStep(profile, finding.cost), lines.front().Describe());
      std::ranges::copy(lines.front().Evidence(profile), std::back_inserter(finding.evidence));
      finding.advice = lines.front().Advice();
    } else if (!is_op && !worst.is_sampled) {
      NameFunction(profile, finding);
    }
    findings.push_back(std::move(finding));
  }
  if (Finding finding = FindingAbout(profile, job::AnyOf(job::Cause::kQueued));
      profile.Matters(finding.cost, kLargeShare)) {
    const std::vector<job::Account> accounts = profile.AccountsOf(finding.causes);
    finding.text = fmt::format(
        "{} on the GPU is unexplained: its next work was already launched, so the host is not at "
        "fault",
        PerStep(profile, finding.cost));
    finding.evidence = {fmt::format("most of it is before {}{}", accounts.front().name,
                                    Clause("from", accounts.front().place))};
    finding.doubt = "the recording may lack the kernels that ran then";
    finding.advice =
        "record more steps, and cut none out; then look for a stream that waits for an event, or "
        "another process on this GPU";
    findings.push_back(std::move(finding));
  }
}

}  // namespace tracerd::explain
