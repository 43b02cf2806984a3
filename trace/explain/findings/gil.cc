// Another thread's Python, which keeps the step's thread waiting for the GIL.
#include "trace/explain/busy_lines.h"
#include "trace/explain/finders.h"
#include "trace/explain/wording.h"

namespace tracerd::explain {

void FindGilContention(const job::RankProfile& profile, Findings& findings) {
  Finding finding = FindingAbout(profile, job::AnyOf(job::Cause::kGil));
  if (!profile.Matters(finding.cost, kNotableShare)) return;
  // Samples also see the waits that are too short, or too deep in an op, for the account.
  const auto waits_for_gil = [](const analysis::Sample& sample) {
    return sample.wait == model::Wait::kGil;
  };
  if (!profile.gpu) finding.cost = std::max(finding.cost, SampledTime(profile, waits_for_gil));
  if (!profile.Matters(finding.cost, kLargeShare)) return;
  finding.each = finding.cost / static_cast<int64_t>(finding.count);

  std::vector<job::Interval> waits;
  int64_t waited = 0;
  for (const job::SampledGap& gap : profile.gaps) {
    if (gap.wait == model::Wait::kGil) waited += waits.emplace_back(gap).length();
  }
  finding.text = fmt::format("the loop waits {} for the GIL", PerStep(profile, finding.cost));
  if (const std::optional<OtherWork> holder = FindGilHolder(profile, waits)) {
    finding.place = holder->place;
    finding.text +=
        fmt::format(", which {} holds in {}", holder->who, job::FunctionAndPlace(holder->place));
    finding.evidence.push_back(fmt::format("that line ran in {} of the waiting",
                                           Percent(std::min(holder->time, waited), waited)));
  }
  finding.evidence.emplace_back("each op gives the GIL up, and may wait 5 ms to get it back");
  finding.advice = "move that thread's work to another process, or make it do less in Python";
  findings.push_back(std::move(finding));
}

}  // namespace tracerd::explain
