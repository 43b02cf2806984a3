#include "trace/job/ranks/lateness.h"

#include <numeric>
#include <set>

#include "base/statistics.h"
#include "trace/job/ranks/digest.h"

namespace tracerd::job {
namespace {

constexpr int64_t kLeastDelay = 1'000'000;
constexpr int64_t kFewestLong = 3;
constexpr double kLeastOfStep = 0.05;
// Of all the delay: in how much a straggler has a part, and for how much all of them answer.
constexpr double kShareOfAStraggler = 0.4;
constexpr double kShareOfAllStragglers = 0.75;

struct Part {
  size_t rank = 0;
  int64_t length = 0;
  int64_t own = 0;
  // A rank that is late at a step's end is waited for in the next, so this is the greater of both.
  int64_t waited = 0;
};

bool IsTransferOnGpu(const Collective& each) {
  return each.is_kernel && model::IsPointToPoint(each.kind);
}

// The quickest of the job's sends and receives held no wait.
int64_t QuickTransfer(std::span<const RankProfile> ranks) {
  Reservoir<int64_t, 4096> lengths;
  for (const RankProfile& profile : ranks) {
    for (const Collective& each : profile.collectives) {
      if (IsTransferOnGpu(each)) lengths.Add(each.length());
    }
  }
  return Quantile(lengths.items(), 0.1);
}

std::vector<int64_t> OwnTimes(const RankProfile& profile, bool has_accounts, int64_t transfer) {
  std::vector<int64_t> times;
  if (has_accounts) {
    times.reserve(profile.steps.size());
    for (const Step& step : profile.steps)
      times.push_back(step.length() - step.causes.Sum(kInCollectives));
  } else {
    times = TimeOutsideCollectives(profile);
  }
  // A pipeline's inner stages send and receive twice as often as its ends, which is their work too.
  for (const Collective& each : profile.collectives) {
    const Step* step = IsTransferOnGpu(each) ? profile.StepAt(each.start) : nullptr;
    if (step == nullptr) continue;
    int64_t& time = times[step - profile.steps.data()];
    time = std::min(time + transfer, step->length());
  }
  return times;
}

std::map<int64_t, std::vector<Part>> PartsByStep(std::span<const RankProfile> ranks) {
  const bool has_accounts = std::ranges::none_of(ranks, &RankProfile::is_digest);
  const int64_t transfer = QuickTransfer(ranks);
  std::map<int64_t, std::vector<Part>> by_step;
  // Two traces of one rank are two runs.
  std::set<int32_t> seen;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const RankProfile& profile = ranks[rank];
    if (!profile.has_steps || profile.collectives.empty()) continue;
    if (profile.rank && !seen.insert(*profile.rank).second) continue;
    const std::vector<int64_t> own = OwnTimes(profile, has_accounts, transfer);
    const auto waited = [&](size_t i) {
      return i < own.size() ? profile.steps[i].length() - own[i] : 0;
    };
    for (size_t i = 0; i < own.size(); ++i) {
      const Step& step = profile.steps[i];
      if (step.is_left_out || (profile.gpu && !step.is_detailed)) continue;
      // A wait for a core has a finding of its own.
      by_step[step.number].push_back({rank, step.length(), own[i] - step.causes[Cause::kCoreWait],
                                      std::max(waited(i), waited(i + 1))});
    }
  }
  return by_step;
}

std::optional<LateStep> FindLate(int64_t number, std::vector<Part>& parts) {
  std::ranges::sort(parts, std::greater(), &Part::own);
  const Part& usual = parts[parts.size() / 2];
  const int64_t excess = parts.front().own - usual.own;
  LateStep step{number, std::min(excess, usual.waited), 0, {}};
  if (step.delay < std::max(kLeastDelay, Scaled(usual.length, kLeastOfStep))) return std::nullopt;
  int64_t mean = 0;
  for (const Part& part : parts) {
    mean += part.own / std::ssize(parts);
    if (part.own - usual.own >= excess / 3) step.ranks.push_back(part.rank);
  }
  step.imbalance = std::min(parts.front().own - mean, step.delay);
  return step;
}

std::vector<size_t> FindStragglers(const Lateness& lateness, size_t ranks) {
  std::map<size_t, int64_t> delays;
  for (const LateStep& step : lateness.steps) {
    for (const size_t rank : step.ranks) delays[rank] += step.delay;
  }
  const int64_t all = lateness.Delay();
  std::erase_if(delays, [&](auto each) { return Ratio(each.second, all) < kShareOfAStraggler; });
  int64_t explained = 0;
  for (const LateStep& step : lateness.steps)
    explained += delays.contains(step.ranks.front()) ? step.delay : 0;
  if (Ratio(explained, all) < kShareOfAllStragglers || delays.size() > ranks / 2) return {};
  std::vector<size_t> stragglers;
  stragglers.reserve(delays.size());
  for (const auto& [rank, delay] : delays) stragglers.push_back(rank);
  std::ranges::stable_sort(stragglers, std::greater(),
                           [&](size_t rank) { return lateness.own_times[rank]; });
  return stragglers;
}

}  // namespace

int64_t Lateness::Delay() const {
  int64_t sum = 0;
  for (const LateStep& step : steps) sum += step.delay;
  return sum;
}

Lateness CompareRanks(std::span<const RankProfile> ranks) {
  Lateness lateness;
  lateness.own_times.resize(ranks.size());
  size_t most_ranks = 0;
  for (auto& [number, parts] : PartsByStep(ranks)) {
    if (parts.size() < 2) continue;
    ++lateness.compared_steps;
    most_ranks = std::max(most_ranks, parts.size());
    std::optional<LateStep> step = FindLate(number, parts);
    if (!step) continue;
    for (const Part& part : parts) lateness.own_times[part.rank] += part.own;
    lateness.steps.push_back(*std::move(step));
  }
  // Beside long delays, short ones are noise.
  std::vector<std::pair<double, double>> delays;
  delays.reserve(lateness.steps.size());
  for (const LateStep& step : lateness.steps) delays.emplace_back(step.delay, step.delay);
  const double usual = WeightedMedian(std::move(delays)).value_or(0);
  const auto is_short = [&](const LateStep& step) {
    return static_cast<double>(step.delay) < usual / 10;
  };
  if (std::ssize(lateness.steps) - std::ranges::count_if(lateness.steps, is_short) >= kFewestLong)
    std::erase_if(lateness.steps, is_short);
  lateness.stragglers = FindStragglers(lateness, most_ranks);
  return lateness;
}

std::vector<size_t> ChooseRanks(std::span<const RankProfile> ranks, const Lateness& lateness) {
  constexpr size_t kMostLate = 4;
  constexpr size_t kPeers = 12;
  std::set<size_t> chosen;
  for (const size_t rank : lateness.stragglers) {
    if (chosen.size() < kMostLate) chosen.insert(rank);
  }
  for (const LateStep& step : lateness.steps) {
    if (lateness.stragglers.empty() && chosen.size() < kMostLate) chosen.insert(step.ranks.front());
  }
  std::vector<size_t> peers(ranks.size());
  std::iota(peers.begin(), peers.end(), 0);
  std::erase_if(peers, [&](size_t rank) { return std::ranges::count(lateness.stragglers, rank); });
  for (const size_t rank : Thinned(peers, kPeers)) chosen.insert(rank);
  return {chosen.begin(), chosen.end()};
}

}  // namespace tracerd::job
