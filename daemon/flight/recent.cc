#include "daemon/flight/recent.h"

#include <algorithm>

namespace tracerd::flight {
namespace {

constexpr size_t kStepsBeforeJudging = 10;
constexpr size_t kMaxStretches = 256;

}  // namespace

void RecentDurations::Add(int64_t duration) {
  if (durations_.size() == kRememberedSteps) durations_.pop_front();
  durations_.push_back(duration);
}

int64_t RecentDurations::AddAndJudge(int64_t duration, const runtime::FlightSettings& settings) {
  const bool is_candidate = settings.slow_factor != 0 && duration >= settings.slow_min;
  const analysis::Usual usual = is_candidate ? Usual(kStepsBeforeJudging) : analysis::Usual();
  Add(duration);
  const bool is_slow = usual.median != 0 && usual.IsOutlier(duration) &&
                       duration / settings.slow_factor >= usual.median;
  return is_slow ? usual.median : 0;
}

analysis::Usual RecentDurations::Usual(size_t enough) const {
  if (durations_.size() < enough) return {};
  return analysis::Usual({durations_.begin(), durations_.end()});
}

void RecentStretches::Add(Stretch stretch) {
  // Spans are heard of later than samples, so it may not be the newest.
  std::erase_if(stretches_, [&](const Stretch& other) {
    const bool touches = other.from <= stretch.to && stretch.from <= other.to;
    if (touches) stretch = {std::min(stretch.from, other.from), std::max(stretch.to, other.to)};
    return touches;
  });
  if (stretches_.size() == kMaxStretches) stretches_.pop_front();
  stretches_.push_back(stretch);
}

int64_t RecentStretches::TimeIn(Stretch whole) const {
  int64_t total = 0;
  for (const auto& [from, to] : stretches_)
    total += std::max<int64_t>(0, std::min(to, whole.to) - std::max(from, whole.from));
  return total;
}

}  // namespace tracerd::flight
