#include "trace/explain/outliers.h"

#include "base/statistics.h"
#include "trace/explain/drill_down.h"
#include "trace/explain/wording.h"

namespace tracerd::explain {
namespace {

constexpr size_t kMaxExamined = 32;
constexpr size_t kMaxFindings = 3;
constexpr double kShareOfSideWork = 0.25;

struct Examined : Outlier {
  Extra extra;

  int64_t excess() const { return slow.length() - usual.length(); }
};

bool Overlap(const job::Interval& a, const job::Interval& b) {
  return a.start < b.end && b.start < a.end;
}

// A step whose one or two samples show no common branch most likely took the one that the steps of
// its length did.
void FollowLikeBranches(std::vector<Examined>& all) {
  constexpr int64_t kFewestAlike = 3;
  std::vector<Examined> branches;
  std::ranges::copy_if(all, std::back_inserter(branches),
                       [](const Examined& each) { return each.extra.is_branch; });
  for (Examined& each : all) {
    if (!each.extra.may_be_chance) continue;
    const auto count_alike = [&](const Examined& taker) {
      return std::ranges::count_if(branches, [&](const Examined& other) {
        return other.extra.place == taker.extra.place &&
               std::abs(other.excess() - each.excess()) < each.excess() / 4;
      });
    };
    const auto common = std::ranges::max_element(branches, {}, count_alike);
    if (common == branches.end() || count_alike(*common) < kFewestAlike ||
        count_alike(each) >= kFewestAlike)
      continue;
    each.extra = common->extra;
    each.extra.time = each.excess();
  }
}

// The first of `group` is the worst of those that caused their own delay.
Finding Describe(const job::RankProfile& profile, const std::vector<Examined>& group,
                 std::string_view noun) {
  const Examined& worst = group.front();
  Finding finding = FindingAbout(profile, job::AnyOf(worst.extra.cause));
  finding.place = worst.extra.place;
  finding.text = fmt::format(
      "{} took {} (median {}): {} {}", worst.slow.name, FormatDuration(worst.slow.length()),
      FormatDuration(worst.usual.length()), FormatDuration(worst.extra.time), worst.extra.text);
  finding.cost = 0;
  std::vector<const Examined*> counted;
  std::vector<int64_t> times;
  std::vector<std::string> stalled;
  for (const Examined& each : group) {
    const auto same = std::find_if(counted.begin(), counted.end(), [&](const Examined* other) {
      return Overlap(other->slow, each.slow);
    });
    if (same != counted.end()) {
      stalled.push_back(fmt::format("{} took {}, stalled by the same pause as {}", each.slow.name,
                                    FormatDuration(each.slow.length()), (*same)->slow.name));
      continue;
    }
    counted.push_back(&each);
    finding.cost += times.emplace_back(std::min(each.extra.time, each.excess()));
  }
  finding.count = counted.size();
  finding.each = Median(times);
  constexpr size_t kNamed = 4;
  std::string others;
  for (size_t i = 1; i < std::min(counted.size(), kNamed + 1); ++i) {
    others += fmt::format("{}{} ({})", i > 1 ? ", " : "", counted[i]->slow.name,
                          FormatDuration(counted[i]->slow.length()));
  }
  if (!others.empty()) {
    finding.evidence.push_back(fmt::format(
        "the same slowed {}: {}{}", Plural(counted.size() - 1, fmt::format("other {}", noun)),
        others, counted.size() > kNamed + 1 ? " and more" : ""));
  }
  std::ranges::copy(worst.extra.evidence, std::back_inserter(finding.evidence));
  stalled.resize(std::min(stalled.size(), kNamed));
  finding.evidence.insert(finding.evidence.end(), stalled.begin(), stalled.end());
  if (worst.extra.is_more_work) {
    finding.text =
        fmt::format("{} took {} (median {}), in the usual lines", worst.slow.name,
                    FormatDuration(worst.slow.length()), FormatDuration(worst.usual.length()));
    finding.place = {};
    finding.doubt = "its input was most likely larger, which is no fault";
    finding.advice = "compare the inputs with --record shapes";
  } else if (worst.extra.is_branch) {
    finding.advice = "make that call less often, or with less work";
    if (!profile.Matters(finding.cost, kShareOfSideWork))
      finding.doubt = "it may be an evaluation, which healthy jobs have too";
  } else if (worst.extra.cause == job::Cause::kGarbageCollection) {
    finding.advice =
        "call gc.freeze() after start-up, so that collections skip what lives for ever";
  } else if (worst.extra.lacks_line) {
    finding.advice = HowToLearnTheLine(profile);
  } else if (!worst.extra.advice.empty()) {
    finding.advice = worst.extra.advice;
  } else if (worst.extra.cause == job::Cause::kCoreWait) {
    finding.advice = "look for other work on the job's cores at that time, and for a CPU quota";
  } else {
    finding.advice = fmt::format("move that work out of the {}, or spread it over many", noun);
  }
  return finding;
}

}  // namespace

Findings ExplainOutliers(const job::Job& job, const job::RankProfile& profile,
                         std::vector<Outlier> outliers, std::string_view noun,
                         job::CauseSet ignored) {
  std::sort(outliers.begin(), outliers.end(), [](const Outlier& a, const Outlier& b) {
    return a.slow.length() - a.usual.length() > b.slow.length() - b.usual.length();
  });
  const size_t all = outliers.size();
  const auto excess_of = [](const std::vector<Outlier>& some) {
    int64_t sum = 0;
    for (const Outlier& each : some) sum += each.slow.length() - each.usual.length();
    return sum;
  };
  const int64_t all_excess = excess_of(outliers);
  outliers.resize(std::min(all, kMaxExamined));
  std::vector<Examined> examined;
  examined.reserve(outliers.size());
  for (const Outlier& outlier : outliers) {
    examined.push_back({outlier, FindExtra({&profile, outlier.slow.tid, {outlier.slow}},
                                           {&profile, outlier.usual.tid, {outlier.usual}}, 0)});
  }
  FollowLikeBranches(examined);
  std::map<std::tuple<job::Cause, std::string, uint32_t>, std::vector<Examined>> groups;
  for (const Examined& each : examined) {
    const Extra& extra = each.extra;
    // What set off a snapshot is owed an answer, even if that is no fault.
    const bool is_trigger = job.trigger == "slow" && &each == examined.data();
    if (IsIn(extra.cause, ignored) || (extra.is_more_work && !is_trigger)) continue;
    groups[{extra.cause, extra.place.file, extra.place.line}].push_back(each);
  }
  Findings findings;
  for (auto& [key, group] : groups) {
    std::stable_partition(group.begin(), group.end(),
                          [](const Examined& each) { return !each.extra.is_elsewhere; });
    Finding& finding = findings.emplace_back(Describe(profile, group, noun));
    if (all > outliers.size()) {
      finding.cost = Scaled(finding.cost, Ratio(all_excess, excess_of(outliers)));
      finding.evidence.push_back(fmt::format("the worst {} of {} were examined, and stand for all",
                                             outliers.size(),
                                             Plural(all, fmt::format("slow {}", noun))));
    }
  }
  std::stable_sort(findings.begin(), findings.end(),
                   [](const Finding& a, const Finding& b) { return a.cost > b.cost; });
  findings.resize(std::min(findings.size(), kMaxFindings));
  if (job.trigger == "slow" && !findings.empty()) findings.front().urgency = Urgency::kTrigger;
  return findings;
}

}  // namespace tracerd::explain
