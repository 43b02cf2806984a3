#include "trace/diff/series.h"

#include <cmath>
#include <numeric>

#include "base/statistics.h"

namespace tracerd::diff {
namespace {

// The median distance from the median, as a share of it.
double SpreadOf(const Series& values) {
  const double median = Median(values);
  Series distances;
  for (const double value : values) distances.push_back(std::abs(value - median));
  return median > 0 ? Quantile(std::move(distances), 0.5) / median : 0;
}

}  // namespace

double Mean(const Series& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

// Neighbouring steps share their noise, so the error comes from how stretches of the run differ.
Level LevelOf(const Series& times, bool by_mean) {
  const auto centre = [&](const Series& values) { return by_mean ? Mean(values) : Median(values); };
  const size_t count = std::min(kBatches, times.size());
  Series batches;
  for (size_t i = 0; i < count; ++i) {
    batches.push_back(
        centre({times.begin() + static_cast<ptrdiff_t>(i * times.size() / count),
                times.begin() + static_cast<ptrdiff_t>((i + 1) * times.size() / count)}));
  }
  const double mean = Mean(batches);
  double squares = 0;
  for (const double batch : batches) squares += (batch - mean) * (batch - mean);
  const auto size = static_cast<double>(count);
  return {centre(times), count > 1 ? std::sqrt(squares / (size - 1) / size) : 0};
}

// A few steps do not show their spread.
double ToleranceFromData(const Times& times, double most) {
  if (std::min(times[0].size(), times[1].size()) < kBatches) return most;
  return std::min(most, kSpreadsBetweenRuns * std::max(SpreadOf(times[0]), SpreadOf(times[1])));
}

}  // namespace tracerd::diff
