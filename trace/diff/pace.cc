#include "trace/diff/pace.h"

#include "base/statistics.h"

namespace tracerd::diff {
namespace {

constexpr size_t kFewestReferenceOps = 5;
constexpr double kLargeChangeOfPace = 1.25;

// A machine that is much slower or faster leaves few ops as they were.
bool AreMostUnchanged(const std::vector<ReferenceOp>& references) {
  const auto unchanged = static_cast<size_t>(
      std::count_if(references.begin(), references.end(), [](const ReferenceOp& each) {
        return std::abs(Median(each.times[1]) / each.usual - 1) <= kToleranceBesidePeers;
      }));
  return unchanged >= kFewestReferenceOps && unchanged * 2 >= references.size();
}

}  // namespace

std::vector<ReferenceOp> FindReferenceOps(const std::array<const StepSamples*, 2>& runs,
                                          const Counts& steps) {
  std::map<std::tuple<std::string, std::string, std::string, uint32_t>, Row> rows;
  for (size_t run = 0; run < 2; ++run) {
    for (const Cell& cell : runs[run]->cells) {
      if ((!cell.is_op && cell.module.empty()) || cell.on_gpu()) continue;
      Row& row = rows[{cell.name, cell.module, cell.place.file, cell.place.line}];
      row.change.name = cell.name;
      row.Add(cell, run);
    }
  }
  std::vector<ReferenceOp> references;
  for (auto& [key, row] : rows) {
    if (!row.HasSameCalls()) continue;
    Times times = row.AddUp(steps);
    const double usual = Median(times[0]);
    if (usual > 0) references.push_back({std::move(row), std::move(times), usual});
  }
  std::stable_sort(references.begin(), references.end(),
                   [](const ReferenceOp& a, const ReferenceOp& b) { return a.usual > b.usual; });
  return references;
}

std::array<Series, 2> FindPaces(const std::vector<ReferenceOp>& references, const Counts& steps) {
  std::array paces = {Series(steps[0], 1), Series(steps[1], 1)};
  if (references.size() < kFewestReferenceOps) return paces;
  // Large ops say most about large ops, but none may outvote the rest: it could be the regression.
  const double cap = references[kFewestReferenceOps - 1].usual;
  for (size_t run = 0; run < 2; ++run) {
    for (size_t i = 0; i < steps[run]; ++i) {
      std::vector<std::pair<double, double>> ratios;
      for (const auto& [row, times, usual] : references) {
        const double time = times[run][i];
        if (time > 0) ratios.emplace_back(time / usual, std::min(usual, cap));
      }
      paces[run][i] = WeightedMedian(std::move(ratios)).value_or(1);
    }
  }
  // The few large ops have all changed, as they would with another precision or library.
  const double pace = Median(paces[1]) / Median(paces[0]);
  if (std::abs(std::log(pace)) > std::log(kLargeChangeOfPace) && AreMostUnchanged(references)) {
    for (double& each : paces[1]) each /= pace;
  }
  return paces;
}

Series AtOnePace(Series times, const Series& paces) {
  for (size_t i = 0; i < times.size(); ++i) times[i] /= paces[i];
  return times;
}

std::map<std::string, double> FindDrifts(const std::vector<ReferenceOp>& references,
                                         const std::array<Series, 2>& paces, double limit) {
  std::map<std::string, Series> ratios;
  std::map<std::string, double> longest;
  for (const auto& [row, times, usual] : references) {
    longest[row.change.name] = std::max(longest[row.change.name], usual / row.calls[0]);
    ratios[row.change.name].push_back(Median(AtOnePace(times[1], paces[1])) /
                                      Median(AtOnePace(times[0], paces[0])));
  }
  std::map<std::string, double> drifts;
  for (const auto& [op, each] : ratios) {
    if (each.size() < kFewestReferenceOps) continue;
    const bool is_long = longest[op] >= kShortOp && op != kOutsideOps;
    const double most =
        std::exp(limit) * (1 + (is_long ? kToleranceOfLongOps : kToleranceOfShortOps));
    drifts[op] = std::clamp(Median(each), 1 / most, most);
  }
  return drifts;
}

std::optional<double> PaceOfViews(const StepSamples& before, const StepSamples& after) {
  Series ratios;
  for (const auto& [name, time] : after.views) {
    const auto same = before.views.find(name);
    if (same != before.views.end() && same->second > 0 && time > 0)
      ratios.push_back(Ratio(time, same->second));
  }
  return ratios.size() >= 3 ? std::optional(Median(ratios)) : std::nullopt;
}

}  // namespace tracerd::diff
