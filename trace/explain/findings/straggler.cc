// Ranks that the others keep waiting for: a few, a whole host, a stage of a pipeline, those with
// more input, or another in each step.
#include <set>

#include "base/statistics.h"
#include "trace/explain/drill_down.h"
#include "trace/explain/finders.h"
#include "trace/explain/wording.h"
#include "trace/job/ranks/lateness.h"
#include "trace/job/reader.h"

namespace tracerd::explain {
namespace {

constexpr size_t kFewestSteps = 3;
constexpr double kMuchMore = 1.2;
// Below this share, ranks that take turns may only show the machine's noise.
constexpr double kSureShareOfTurns = 0.2;

enum class Pattern : uint8_t { kLate, kHost, kSlowerOps, kUnevenInputs, kPipeline, kTurns };

using Profiles = std::vector<const job::RankProfile*>;

std::string Name(const Profiles& ranks) {
  const bool by_rank =
      std::ranges::all_of(ranks, [](auto* each) { return each->rank.has_value(); });
  std::vector<int64_t> numbers;
  for (const job::RankProfile* each : ranks)
    numbers.push_back(by_rank ? each->rank.value_or(0) : each->pid);
  return FormatRanges(by_rank ? "rank" : "pid", numbers);
}

bool IsSame(const job::RankProfile& a, const job::RankProfile& b) {
  return a.reader == b.reader && a.process == b.process;
}

// Empty unless they are all of one host's ranks, and the job has other hosts.
std::string HostOfAll(const Profiles& late, std::span<const job::RankProfile> all) {
  const std::string host = late.front()->reader->HostOf(late.front()->process);
  const auto is_there = [&](const job::RankProfile& each) {
    return each.reader->HostOf(each.process) == host;
  };
  const bool is_whole = std::ranges::count_if(all, is_there) == std::ssize(late) &&
                        std::ranges::all_of(late, [&](auto* each) { return is_there(*each); });
  return late.size() > 1 && is_whole ? host : "";
}

bool IsTransferBetweenTwo(const job::Collective& collective) {
  return model::IsPointToPoint(collective.kind) ||
         collective.kind == model::CollectiveKind::kSendRecv;
}

// Of the kind and line at which the rank waits most.
const job::Collective& LongestWaitOf(const job::RankProfile& peer) {
  std::map<std::pair<model::StringId, model::FrameId>, int64_t> times;
  const job::Collective* longest = &peer.collectives.front();
  int64_t most = 0;
  for (const job::Collective& each : peer.collectives) {
    const job::Step* step = peer.StepAt(each.start);
    if (step == nullptr || step->is_left_out) continue;
    const int64_t time = times[{each.name, each.line}] +=
        each.is_matched && !IsTransferBetweenTwo(each) ? each.wait : each.length();
    if (time > most) longest = &each;
    most = std::max(most, time);
  }
  return *longest;
}

class StragglerFinder {
 public:
  explicit StragglerFinder(const job::Job& job)
      : job_(job), all_(job.AllRanks()), lateness_(job::CompareRanks(all_)) {
    std::set<size_t> late(lateness_.stragglers.begin(), lateness_.stragglers.end());
    std::erase_if(lateness_.steps, [&](const job::LateStep& step) {
      return !late.empty() && !late.contains(step.ranks.front());
    });
    for (const job::LateStep& step : lateness_.steps) late.insert(step.ranks.front());
    for (const size_t index : late) late_.push_back(&all_[index]);
    ChooseTwo();
    // Digests say who is late. By how much, only accounts can say, as compute hides some waits.
    if (!job.digests.empty() && !TakeTurns()) {
      if (job::Lateness exact = job::CompareRanks(job.profiles); !exact.steps.empty()) {
        lateness_.steps = std::move(exact.steps);
        lateness_.compared_steps = exact.compared_steps;
      }
    }
  }

  std::optional<Finding> Find() {
    if (worst_ == nullptr || peer_ == nullptr ||
        lateness_.steps.size() < std::clamp<size_t>(lateness_.compared_steps, 2, kFewestSteps) ||
        !worst_->Matters(lateness_.Delay(), kLargeShare)) {
      return std::nullopt;
    }
    extra_ = CompareWithPeer();
    const Pattern pattern = Classify();
    const bool shares_work = pattern == Pattern::kUnevenInputs || pattern == Pattern::kPipeline;

    Finding finding = FindingAbout(*worst_, job::AnyOf(extra_.cause));
    finding.restates = true;
    finding.place = extra_.place;
    finding.count = lateness_.steps.size();
    finding.cost = 0;
    std::vector<int64_t> delays;
    for (const job::LateStep& step : lateness_.steps) {
      delays.push_back(step.delay);
      finding.cost += shares_work ? step.imbalance : step.delay;
    }
    // Ranks on a CPU share cores and caches, and so always take turns a little.
    if (TakeTurns() && !worst_->gpu && !worst_->Matters(finding.cost, kSureShareOfTurns))
      return std::nullopt;
    finding.each = Median(delays);
    for (const job::RankProfile* each : late_) {
      if (each->rank) finding.ranks.push_back(*each->rank);
    }
    if (TakeTurns()) finding.rank = std::nullopt;
    finding.names_ranks = true;
    Describe(pattern, finding);
    AddEvidence(shares_work, finding);
    return finding;
  }

 private:
  bool TakeTurns() const { return lateness_.stragglers.empty(); }
  bool IsLate(const job::RankProfile& profile) const {
    return std::ranges::any_of(late_, [&](auto* each) { return IsSame(*each, profile); });
  }

  // Of those that have accounts: the rank that is late most, and the one that waits most.
  void ChooseTwo() {
    int64_t most = 0;
    for (const job::RankProfile& profile : job_.profiles) {
      int64_t delay = 0;
      std::vector<int64_t> numbers;
      for (const job::LateStep& step : lateness_.steps) {
        if (std::ranges::none_of(step.ranks, [&](size_t i) { return IsSame(all_[i], profile); }))
          continue;
        delay += step.delay + (IsSame(all_[step.ranks.front()], profile) ? 1 : 0);
        numbers.push_back(step.number);
      }
      if (delay <= most || !IsLate(profile)) continue;
      most = delay;
      worst_ = &profile;
      worst_steps_ = std::move(numbers);
    }
    const auto waited = [](const job::RankProfile& each) {
      return each.causes.Sum(job::kInCollectives);
    };
    for (const job::RankProfile& profile : job_.profiles) {
      if (&profile == worst_ || profile.collectives.empty() || (IsLate(profile) && !TakeTurns()))
        continue;
      if (peer_ == nullptr || waited(profile) > waited(*peer_)) peer_ = &profile;
    }
  }

  Extra CompareWithPeer() const {
    Stretches own{worst_, "", {}};
    Stretches theirs{peer_, "", {}};
    for (const int64_t number : Thinned(worst_steps_, MostStepsToRead(*worst_))) {
      for (Stretches* each : {&own, &theirs}) {
        const auto step = std::ranges::find(each->profile->steps, number, &job::Step::number);
        if (step != each->profile->steps.end()) each->intervals.push_back(*step);
      }
    }
    const job::CauseSet waits = job::kInCollectives | job::AnyOf(job::Cause::kCoreWait);
    Extra extra = FindExtra(own, theirs, waits);
    if (extra.cause != job::Cause::kSync) return extra;
    // Its peers may synchronise too. Then the fault is the host's work that this leaves exposed.
    own.is_host_alone = theirs.is_host_alone = true;
    Extra on_host = FindExtra(own, theirs, waits | job::AnyOf(job::Cause::kSync));
    return on_host.time > extra.time / 2 ? on_host : extra;
  }

  // An optimizer's work does not depend on the input, so it shows how fast the rank is.
  std::optional<Pattern> CompareWork() const {
    const auto growth = [&](job::Phase phase) { return extra_.growth[static_cast<size_t>(phase)]; };
    const bool is_ops = IsIn(extra_.cause, job::AnyOf(job::Cause::kOp, job::Cause::kKernel));
    const double forward = growth(job::Phase::kForward);
    const double backward = worst_->trains ? growth(job::Phase::kBackward) : forward;
    if (!is_ops || forward < kMuchMore || backward < kMuchMore) return std::nullopt;
    const std::optional<double> own = job::MeasureEfficiency(*worst_, {}).flops;
    const std::optional<double> theirs = job::MeasureEfficiency(*peer_, {}).flops;
    if (own > 0 && theirs > 0) {
      const double more = own.value_or(0) / theirs.value_or(1);
      return more - 1 > (forward - 1) / 4 ? Pattern::kUnevenInputs : Pattern::kSlowerOps;
    }
    const double optimizer = growth(job::Phase::kOptimizer);
    // A pipeline's stages have different parameters.
    if (optimizer == 0 || IsTransferBetweenTwo(LongestWaitOf(*peer_))) return std::nullopt;
    return optimizer - 1 < (std::min(forward, backward) - 1) / 2 ? Pattern::kUnevenInputs
                                                                 : Pattern::kSlowerOps;
  }

  Pattern Classify() {
    work_ = CompareWork();
    if (TakeTurns()) return Pattern::kTurns;
    if (IsTransferBetweenTwo(LongestWaitOf(*peer_)) && work_ != Pattern::kSlowerOps &&
        IsIn(extra_.cause, job::AnyOf(job::Cause::kOp, job::Cause::kKernel))) {
      return Pattern::kPipeline;
    }
    if (work_ == Pattern::kUnevenInputs) return Pattern::kUnevenInputs;
    return !HostOfAll(late_, all_).empty() ? Pattern::kHost : work_.value_or(Pattern::kLate);
  }

  void Describe(Pattern pattern, Finding& finding) const {
    const job::Collective& wait = LongestWaitOf(*peer_);
    const std::string late = fmt::format(
        "{} {} late in {} of steps", NameOf(*peer_, wait), FormatDuration(finding.each),
        Percent(std::ssize(lateness_.steps), static_cast<int64_t>(lateness_.compared_steps)));
    const std::string who = Name(late_);
    const bool is_one = late_.size() == 1;
    const std::string reaches = fmt::format("{} {} {}", who, is_one ? "reaches" : "reach", late);
    const std::string where = extra_.time > 0 ? "; the extra time is " + extra_.text : "";
    const double more = extra_.growth[static_cast<size_t>(job::Phase::kForward)];
    finding.advice = "give the ranks equal work; if they have it, check that rank's host and GPU";
    switch (pattern) {
      case Pattern::kLate:
        finding.text = reaches + where;
        if (extra_.lacks_line) finding.advice = HowToLearnTheLine(*worst_);
        return;
      case Pattern::kHost:
        finding.text = fmt::format("host {} is slow: {}{}", HostOfAll(late_, all_), reaches, where);
        finding.advice = "check that host's cores, disks, clocks and cooling, or run without it";
        return;
      case Pattern::kSlowerOps:
        finding.text =
            fmt::format("{}; the same ops take {:.1f} times as long there, most of all{}", reaches,
                        more, extra_.text.substr(sizeof("in") - 1));
        finding.advice = "check that rank's GPU or cores for throttling and for other work";
        return;
      case Pattern::kUnevenInputs:
        finding.text = fmt::format(
            "{}, as the ranks' inputs are uneven: forward takes {:.1f} times as long there",
            reaches, more);
        finding.advice =
            "give each rank as much input in a step, as by shuffling or balancing by length";
        return;
      case Pattern::kPipeline:
        finding.text = fmt::format(
            "the pipeline is unbalanced: {} {} {} more per step than the other stages, which wait "
            "in {}",
            who, is_one ? "works" : "work", FormatDuration(finding.each), NameOf(*peer_, wait));
        finding.advice = "move layers from that stage to the others";
        return;
      case Pattern::kTurns:
        if (!worst_->Matters(finding.cost, kSureShareOfTurns))
          finding.doubt = "some of that is the noise of any machine";
        finding.text = fmt::format("a different rank in each step reaches {}{}", late,
                                   work_ == Pattern::kUnevenInputs && finding.doubt.empty()
                                       ? ", as the ranks' inputs are uneven"
                                       : where);
        finding.advice =
            "make that work take equally long on every rank, or happen in the same step on all";
        return;
    }
  }

  void AddEvidence(bool shares_work, Finding& finding) const {
    const auto steps = static_cast<int64_t>(worst_->judged_steps);
    const int64_t now = worst_->judged_time / steps;
    finding.evidence = {
        fmt::format("a step would take {}, and not {}, if {}",
                    FormatDuration(std::max<int64_t>(now - finding.cost / steps, 0)),
                    FormatDuration(now),
                    shares_work ? "the ranks shared the work evenly"
                                : "the late ranks were like their peers"),
        fmt::format("in such a step {} spends {} more in {} than {}, which waits{}", Name({worst_}),
                    FormatDuration(extra_.time), NameOf(extra_.cause).text, Name({peer_}),
                    Clause("at", PlaceOf(*peer_, LongestWaitOf(*peer_))))};
    if (TakeTurns()) finding.evidence.push_back("the last to arrive were " + Name(late_));
  }

  const job::Job& job_;
  std::span<const job::RankProfile> all_;
  job::Lateness lateness_;
  Profiles late_;  // in `all_`
  const job::RankProfile* worst_ = nullptr;
  const job::RankProfile* peer_ = nullptr;
  std::vector<int64_t> worst_steps_;
  Extra extra_;
  std::optional<Pattern> work_;
};

}  // namespace

void FindStraggler(const job::Job& job, Findings& findings) {
  if (std::optional<Finding> finding = StragglerFinder(job).Find())
    findings.push_back(*std::move(finding));
}

}  // namespace tracerd::explain
