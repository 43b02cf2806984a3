// Steps that get slower as the job runs: all at once, or little by little.
#include <cmath>

#include "base/statistics.h"
#include "trace/explain/drill_down.h"
#include "trace/explain/finders.h"
#include "trace/explain/wording.h"

namespace tracerd::explain {
namespace {

constexpr size_t kFewestSteps = 12;
constexpr size_t kMostBatches = 24;
constexpr size_t kFewestInABatch = 3;
constexpr double kLeastGrowth = 1.2;
// A shared machine's speed wanders, which slows every op alike.
constexpr double kLeastGrowthOfAllOps = 1.6;
constexpr double kErrorsOfAChange = 5;
constexpr size_t kMostCompared = 128;

using Series = std::vector<double>;

// How a step's time goes from `early` to `late`.
struct Fit {
  double early = 0;
  double late = 0;
  double error = 0;  // the mean distance of a value from it
  size_t jump = 0;   // the first of the slow values; 0 for a drift
};

double Distance(std::span<const double> values, double level) {
  double sum = 0;
  for (const double value : values) sum += std::abs(value - level);
  return sum;
}

Fit FitJump(std::span<const double> values, size_t margin) {
  Fit best{.error = INFINITY};
  for (size_t at = margin; at + margin <= values.size(); ++at) {
    const auto before = values.first(at);
    const auto after = values.subspan(at);
    Fit fit{Median(Series(before.begin(), before.end())),
            Median(Series(after.begin(), after.end())), 0, at};
    fit.error = (Distance(before, fit.early) + Distance(after, fit.late)) /
                static_cast<double>(values.size());
    if (fit.error < best.error) best = fit;
  }
  return best;
}

Fit FitDrift(const Series& values) {
  std::vector<std::pair<double, double>> points;
  for (const double value : values)
    points.emplace_back(static_cast<double>(points.size()) + 0.5, value);
  const Line line = FitLine(points);
  Fit fit{line.At(0), line.At(static_cast<double>(values.size()))};
  for (const auto& [x, y] : points)
    fit.error += std::abs(y - line.At(x)) / static_cast<double>(values.size());
  // One that speeds up would begin below zero.
  fit.early = std::max(fit.early, 0.75 * values.front());
  return fit;
}

// Medians of neighbouring steps, which an outlier does not move.
Series Batches(const Series& times) {
  const size_t count = std::min(kMostBatches, times.size() / kFewestInABatch);
  Series batches;
  for (size_t i = 0; i < count; ++i) {
    batches.push_back(
        Median(Series(times.begin() + static_cast<ptrdiff_t>(i * times.size() / count),
                      times.begin() + static_cast<ptrdiff_t>((i + 1) * times.size() / count))));
  }
  return batches;
}

// The step that best divides the fast from the slow.
size_t FindFirstSlow(const Series& times, const Fit& fit) {
  size_t best = 0;
  double gain = 0;
  double most = 0;
  for (size_t i = times.size(); i-- > 1;) {
    gain += std::abs(times[i] - fit.early) - std::abs(times[i] - fit.late);
    if (gain > most) best = i;
    most = std::max(most, gain);
  }
  return best;
}

Stretches AsStretches(const job::RankProfile& profile, std::span<const job::Step* const> steps) {
  std::vector<job::Interval> intervals;
  for (const job::Step* step : steps) intervals.push_back(*step);
  return {&profile, "", Thinned(intervals, kMostCompared)};
}

}  // namespace

void FindSlowdown(const job::RankProfile& profile, Findings& findings) {
  constexpr job::CauseSet kNotItsOwn = job::kWaitingForPeers | job::AnyOf(job::Cause::kCoreWait);
  if (!profile.requests.empty() || !profile.has_steps) return;
  const std::vector<const job::Step*> steps = profile.SettledSteps(0);
  if (steps.size() < kFewestSteps) return;
  Series times;
  for (const job::Step* step : steps)
    times.push_back(static_cast<double>(step->length() - step->causes.Sum(kNotItsOwn)));
  const Series batches = Batches(times);
  Fit fit = std::min(FitJump(batches, batches.size() >= 8 ? 2 : 1), FitDrift(batches),
                     [](const Fit& a, const Fit& b) { return a.error < b.error; });
  const double growth = fit.late - fit.early;
  if (fit.late < kLeastGrowth * fit.early || growth < kErrorsOfAChange * fit.error) return;

  const bool jumps = fit.jump != 0;
  const size_t split = jumps ? FindFirstSlow(times, fit) : steps.size() / 2;
  if (split == 0) return;
  const size_t slow = jumps ? steps.size() - split : split;
  const Extra extra = FindExtra(AsStretches(profile, std::span(steps).last(slow)),
                                AsStretches(profile, std::span(steps).first(split)), kNotItsOwn);
  // Between its first half and its last, a drift covers half of its growth.
  const bool has_place = static_cast<double>(extra.time_there) >= (jumps ? 0.5 : 0.25) * growth;
  if (!has_place && fit.late < kLeastGrowthOfAllOps * fit.early) return;

  Finding finding = FindingAbout(profile, job::AnyOf(extra.cause));
  finding.restates = has_place;
  finding.count = jumps ? slow : steps.size();
  finding.each = Scaled(1, jumps ? growth : growth / 2);
  finding.cost = Scaled(finding.each, static_cast<double>(finding.count));
  if (!profile.Matters(finding.cost, kNotableShare)) return;
  const std::string change = fmt::format("from {} to {}", FormatDuration(Scaled(1, fit.early)),
                                         FormatDuration(Scaled(1, fit.late)));
  finding.text = jumps ? fmt::format("at step {}, steps slow down {}", steps[split]->number, change)
                       : fmt::format("steps get steadily slower, {} over {}", change,
                                     Plural(steps.size(), "step"));
  if (has_place) {
    finding.place = extra.place;
    finding.text += "; the extra time is " + extra.text;
    // A line that was slow from the start has all of its cost in its own finding.
    for (Finding& other : findings) {
      if (other.profile == &profile && !extra.place.empty() && other.IsAt(extra.place) &&
          finding.cost < other.cost - other.cost / 5)
        return other.evidence.push_back(finding.text);
    }
    finding.evidence = extra.evidence;
    finding.advice =
        extra.lacks_line ? HowToLearnTheLine(profile)
        : jumps          ? "look at what changes at that step"
                : "look for a list, a tensor or a file that grows in each step, and bound it";
  } else {
    finding.text += ", in many ops alike";
    finding.urgency = Urgency::kMinor;
    finding.doubt = "larger inputs, or a machine that became slower, would look the same";
    finding.advice =
        "compare the inputs with --record shapes; on a CPU, try torch.set_flush_denormal(True)";
  }
  findings.push_back(std::move(finding));
}

}  // namespace tracerd::explain
