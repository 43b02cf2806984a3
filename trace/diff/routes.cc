#include "trace/diff/routes.h"

#include <cmath>

#include "base/statistics.h"
#include "trace/explain/serving/roots.h"
#include "trace/explain/wording.h"
#include "trace/job/survey.h"

namespace tracerd::diff {
namespace {

using explain::Fault;

constexpr std::array kQuantiles = {0.5, 0.9, 0.95, 0.99};
constexpr size_t kFewestRequests = 5;
// One-sided, at 95%.
constexpr double kStandardErrors = 1.645;
// A server that rests between requests finds its caches and its cores' clocks in any state. So its
// usual work must change by this much at the median, and by this much in the tail, to be sure.
constexpr double kWanderOfMedian = 1.3;
constexpr double kWanderOfTail = 2.5;
constexpr int64_t kLeastChange = 1'000'000;
constexpr double kOtherTraffic = 1.25;
constexpr double kNotableShare = 0.1;

struct Run {
  explicit Run(std::span<store::Trace> traces)
      : readers(traces.begin(), traces.end()),
        profiles(job::FindRanks(readers)),
        server(job::ReadServer(readers, profiles, job::SpanRequests::kOnlyInTasks)),
        roots(server) {}

  std::deque<job::Reader> readers;
  std::vector<job::RankProfile> profiles;
  job::Server server;
  explain::Roots roots;
};

// One route's latencies in one run, without what is not the code's doing.
class Latencies {
 public:
  Latencies(const Run& run, const job::Route& route, bool counts_load) : run_(run) {
    for (const uint32_t request : route.requests) {
      int64_t time = 0;
      for (const job::Part& part : run.server.requests[request].parts) {
        const Fault fault = run.roots.all()[run.roots.IndexOf(part)].fault;
        if (fault != Fault::kMachine && (counts_load || fault != Fault::kLoad)) time += part.time;
      }
      sorted_.emplace_back(time, request);
    }
    std::ranges::sort(sorted_);
  }

  size_t size() const { return sorted_.size(); }
  // `errors` moves it by so many standard errors of its rank.
  int64_t At(double quantile, double errors = 0) const {
    return sorted_[RankOf(quantile, errors)].first;
  }

  // The mean time of each named root, in the requests around that quantile. Lines move with edits,
  // so they go by their function.
  std::map<std::string, std::pair<int64_t, const explain::Root*>> RootsAt(double quantile) const {
    std::vector<uint32_t> requests;
    for (size_t i = RankOf(quantile, -kStandardErrors); i <= RankOf(quantile, kStandardErrors); ++i)
      requests.push_back(sorted_[i].second);
    const std::vector<int64_t> times = run_.roots.MeanOf(requests);
    std::map<std::string, std::pair<int64_t, const explain::Root*>> named;
    for (size_t i = 0; i < times.size(); ++i) {
      const explain::Root& root = run_.roots.all()[i];
      if (root.fault == Fault::kMachine || times[i] == 0) continue;
      auto& [time, largest] =
          named[root.fault == Fault::kLine ? root.place.function : run_.roots.Describe(root)];
      if (largest == nullptr || times[i] > time) largest = &root;
      time += times[i];
    }
    return named;
  }
  const explain::Roots& roots() const { return run_.roots; }

 private:
  size_t RankOf(double quantile, double errors) const {
    const auto count = static_cast<double>(size());
    const double rank = count * quantile + errors * std::sqrt(count * quantile * (1 - quantile));
    return static_cast<size_t>(
               std::clamp(errors < 0 ? std::floor(rank) : std::ceil(rank), 1.0, count)) -
           1;
  }

  const Run& run_;
  std::vector<std::pair<int64_t, uint32_t>> sorted_;
};

struct Growth {
  double quantile = 0;
  double share = 0;
  int64_t time = 0;  // of the root that grew most
  const explain::Root* root = nullptr;
};

// The quantile that is surely higher in `more` by the largest share.
std::optional<Growth> FindGrowth(const Latencies& less, const Latencies& more) {
  std::optional<Growth> largest;
  for (const double quantile : kQuantiles) {
    const int64_t change = more.At(quantile) - less.At(quantile);
    const auto fewest = static_cast<double>(std::min(less.size(), more.size()));
    if (change < kLeastChange || fewest * (1 - quantile) < 0.5) continue;
    Growth growth{quantile, Ratio(change, less.At(quantile))};
    auto before = less.RootsAt(quantile);
    for (const auto& [name, root] : more.RootsAt(quantile)) {
      const int64_t time = root.first - before[name].first;
      if (time > growth.time) growth = {quantile, growth.share, time, root.second};
    }
    if (growth.root == nullptr) continue;
    const Fault fault = growth.root->fault;
    const bool is_named = fault != Fault::kNone && fault != Fault::kLoad && fault != Fault::kSize &&
                          growth.time >= change / 2;
    const int64_t least = more.At(quantile, -kStandardErrors);
    const bool is_sure =
        is_named ? least > less.At(quantile) + change / 4
                 : Ratio(least, less.At(quantile, kStandardErrors)) >
                       (quantile == kQuantiles.front() ? kWanderOfMedian : kWanderOfTail);
    if (is_sure && (!largest || growth.share > 1.2 * largest->share)) largest = growth;
  }
  return largest;
}

StepDiff CompareRoute(const std::string& name, const Latencies& first, const Latencies& second) {
  StepDiff diff;
  diff.kind = name;
  diff.steps_before = first.size();
  diff.steps_after = second.size();
  for (const double quantile : kQuantiles)
    diff.percentiles.push_back(
        {std::lround(100 * quantile), first.At(quantile), second.At(quantile)});
  const std::optional<Growth> slower = FindGrowth(first, second);
  const std::optional<Growth> growth = slower ? slower : FindGrowth(second, first);
  const double quantile = growth ? growth->quantile : kQuantiles.front();
  diff.before = first.At(quantile);
  diff.after = second.At(quantile);
  const std::string figures = fmt::format("p{:.0f} {} -> {}", 100 * quantile,
                                          FormatDuration(diff.before), FormatDuration(diff.after));
  for (const double each : {0.5, 0.95}) {
    diff.largest_share =
        std::max(diff.largest_share, Ratio(second.At(each) - first.At(each), first.At(each)));
  }
  if (!growth) {
    diff.is_inconclusive = Ratio(diff.after - diff.before, diff.before) > kNotableShare &&
                           diff.after - diff.before >= kLeastChange;
    diff.text =
        diff.is_inconclusive
            ? fmt::format("inconclusive: {}, which may be noise or the machine's speed", figures)
            : "no change beyond noise: " + figures;
    return diff;
  }
  diff.change = diff.after - diff.before;
  diff.share = Ratio(diff.change, diff.before);
  diff.largest_share = std::max(diff.largest_share, diff.share);
  diff.text = fmt::format("{} ({:+.0f}%); {} of it is {}", figures, 100 * diff.share,
                          FormatDuration(std::min(growth->time, std::abs(diff.change))),
                          (slower ? second : first).roots().Describe(*growth->root));
  if (!growth->root->place.empty()) {
    Change& change = diff.changes.emplace_back();
    change.by = DiffBy::kLine;
    change.place = growth->root->place;
    (slower ? change.after : change.before) = growth->time;
  }
  return diff;
}

bool HasServingEvents(std::span<store::Trace> traces) {
  return std::ranges::any_of(traces, [](const store::Trace& trace) {
    for (uint32_t process = 0; process < trace.processes().size(); ++process) {
      if (analysis::HasServingEvents(trace, process)) return true;
    }
    return false;
  });
}

}  // namespace

std::optional<Diff> CompareRoutes(std::span<store::Trace> before, std::span<store::Trace> after) {
  if (!HasServingEvents(before) || !HasServingEvents(after)) return std::nullopt;
  const Run first(before);
  const Run second(after);
  if (!job::IsServer(first.server, first.profiles) ||
      !job::IsServer(second.server, second.profiles))
    return std::nullopt;
  Diff diff;
  const double rates = second.server.Rate() / std::max(first.server.Rate(), 1e-9);
  const bool counts_load = rates < kOtherTraffic && rates > 1 / kOtherTraffic;
  if (!counts_load) {
    diff.notes.push_back(fmt::format(
        "the runs had {:.1f} and {:.1f} requests a second, so waiting behind other requests is not "
        "counted",
        first.server.Rate(), second.server.Rate()));
  }
  for (const job::Route& route : second.server.routes) {
    const auto like = std::ranges::find(first.server.routes, route.name, &job::Route::name);
    if (route.requests.size() < kFewestRequests) continue;
    if (like == first.server.routes.end() || like->requests.size() < kFewestRequests) {
      diff.notes.push_back("the first run has too few requests for " + route.name);
      continue;
    }
    diff.kinds.push_back(
        CompareRoute(route.name, {first, *like, counts_load}, {second, route, counts_load}));
  }
  std::ranges::stable_sort(diff.kinds, std::greater(), &StepDiff::share);
  return diff;
}

}  // namespace tracerd::diff
