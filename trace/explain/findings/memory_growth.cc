// A line whose live tensors grow from each part of the run to the next. Temporaries, state that is
// made once and caches that fill up do not.
#include <algorithm>

#include "trace/explain/drill_down.h"
#include "trace/explain/finders.h"
#include "trace/explain/growth_sites.h"
#include "trace/explain/wording.h"

namespace tracerd::explain {

void FindMemoryGrowth(const job::RankProfile& profile, Findings& findings) {
  constexpr size_t kParts = 8;
  constexpr int64_t kLeastPerStep = 16 << 10;
  constexpr int64_t kLeastInAll = 64 << 20;
  if (!profile.has_memory || profile.judged_steps < kFewestStepsForGrowth) return;
  std::vector<const job::Step*> judged;
  for (const job::Step& step : profile.steps) {
    if (!step.is_left_out) judged.push_back(&step);
  }
  const size_t steps = profile.judged_steps - 1;
  const size_t parts = std::min(kParts, steps);
  std::vector<int64_t> times;
  for (size_t i = 0; i <= parts; ++i) times.push_back(judged[i * steps / parts]->end);

  const size_t first = findings.size();
  for (const LiveMemory& live : FindLiveMemory(profile, times)) {
    // A leak in every 20th step skips a part now and then, but never shrinks, and goes on to the
    // end.
    size_t rises = 0;
    for (size_t i = 1; i <= parts; ++i) rises += live.bytes[i] > live.bytes[i - 1] ? 1 : 0;
    const bool is_steady = std::is_sorted(live.bytes.begin(), live.bytes.end()) &&
                           rises * 2 >= parts && live.bytes[parts] > live.bytes[parts * 3 / 4];
    const int64_t growth = live.bytes.back() - live.bytes.front();
    const int64_t per_step = growth / static_cast<int64_t>(steps);
    if (!is_steady || rises < 4 || (per_step < kLeastPerStep && growth < kLeastInAll)) continue;

    Finding& finding = findings.emplace_back(FindingAbout(profile, 0));
    finding.urgency = Urgency::kGrowth;
    finding.bytes_per_step = per_step;
    finding.grows = true;
    finding.place = live.place;
    finding.text = fmt::format("live tensor memory grows {} per step: {} ({}) never freed{}",
                               FormatBytes(per_step), Plural(live.blocks, "block"),
                               FormatBytes(live.bytes.back()), Clause("allocated at", live.place));
    finding.evidence.push_back(fmt::format("on {}, from {} after step {} to {} after step {}",
                                           live.device, FormatBytes(live.bytes.front()),
                                           judged.front()->number, FormatBytes(live.bytes.back()),
                                           judged.back()->number));
    finding.advice = "find the list or cache that keeps that line's result; keep a number instead";
  }

  // A kept graph holds the activations of many lines, and none of them is at fault.
  const std::optional<UnusedGraph> graph =
      findings.size() > first ? FindUnusedGraph(profile) : std::nullopt;
  if (!graph || (!graph->is_summed && findings.size() == first + 1)) return;
  const std::span<Finding> lines = std::span(findings).subspan(first);
  Finding kept = *std::ranges::max_element(lines, {}, &Finding::bytes_per_step);
  kept.evidence = {
      fmt::format("the most, {} per step, is allocated{}", FormatBytes(kept.bytes_per_step),
                  kept.place.empty() ? " at no known line" : " at " + job::ShortPlace(kept.place))};
  kept.bytes_per_step = 0;
  for (const Finding& line : lines) kept.bytes_per_step += line.bytes_per_step;
  kept.text = fmt::format("live tensor memory grows {} per step", FormatBytes(kept.bytes_per_step));
  DescribeKeptGraph(*graph, kept);
  findings.resize(first);
  findings.push_back(std::move(kept));
}

}  // namespace tracerd::explain
