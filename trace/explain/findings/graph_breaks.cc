// A compiled model that runs as many small graphs, with Python between them.
#include "base/statistics.h"
#include "trace/explain/finders.h"
#include "trace/explain/wording.h"

namespace tracerd::explain {

void FindGraphBreaks(const job::RankProfile& profile, Findings& findings) {
  constexpr uint64_t kFewestGraphs = 4;
  constexpr size_t kMostReasons = 3;
  const int64_t steps = std::ranges::count_if(
      profile.steps, [](const job::Step& step) { return step.is_detailed && !step.is_start_up; });
  if (!profile.has_steps || steps == 0 || profile.graph_breaks.empty()) return;
  const uint64_t graphs = (profile.compiled_graphs + steps / 2) / steps;
  if (graphs < kFewestGraphs) return;
  // One graph would have to be called too. A GPU that has work queued hides the rest.
  int64_t between =
      Scaled(profile.time_around_graphs / steps,
             static_cast<double>(profile.judged_steps) * (1 - 1 / static_cast<double>(graphs)));
  between = std::min(between, profile.causes.Sum(job::kHostCauses));
  if (!profile.Matters(between, kLargeShare)) return;

  std::vector<job::CompilerReason> reasons = profile.graph_breaks;
  std::ranges::stable_sort(reasons, std::greater(), &job::CompilerReason::count);
  Finding& finding = findings.emplace_back(
      FindingAbout(profile, job::AnyOf(job::Cause::kOp, job::Cause::kLaunch)));
  finding.is_of_one_line = true;
  finding.cost = between;
  finding.each = between / static_cast<int64_t>(finding.count);
  finding.place = reasons.front().place;
  finding.text = fmt::format("graph breaks cut the compiled model into {} per step{}",
                             Plural(graphs, "piece"), Clause("at", finding.place));
  for (const job::CompilerReason& reason :
       std::span(reasons).first(std::min(reasons.size(), kMostReasons)))
    finding.evidence.push_back(reason.text + Clause("at", reason.place));
  finding.evidence.push_back(fmt::format(
      "{} goes to entering and leaving the pieces; the fusion that is lost is not counted",
      PerStep(profile, between)));
  finding.advice =
      "move that line out of the compiled code, or write it with tensor ops; fullgraph=True makes "
      "each break an error";
}

}  // namespace tracerd::explain
