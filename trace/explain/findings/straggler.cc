// One rank that the others keep waiting for. Step times cannot show it, as they are equal on all
// ranks, and the ranks with the longest collectives are the innocent ones.
#include "base/statistics.h"
#include "trace/explain/drill_down.h"
#include "trace/explain/finders.h"
#include "trace/explain/wording.h"

namespace tracerd::explain {
namespace {

constexpr int64_t kLeastLateness = 1'000'000;

struct Record {
  const job::RankProfile* profile = nullptr;
  int64_t total = 0;
  std::map<const job::Step*, int64_t> by_step;
  const job::Collective* worst = nullptr;
};

Record RecordOf(const job::RankProfile& profile) {
  Record record;
  record.profile = &profile;
  int64_t counted_until = INT64_MIN;
  for (const job::Collective& collective : profile.collectives) {
    const job::Step* step = profile.StepAt(collective.start);
    if (collective.lateness == 0 || collective.is_first) continue;
    // Collectives that are in flight together, such as DDP's buckets, are late for one reason.
    const bool is_new = collective.start - collective.lateness >= counted_until;
    if (is_new) counted_until = collective.start;
    if (!is_new || step == nullptr || step->is_left_out) continue;
    record.total += collective.lateness;
    record.by_step[step] += collective.lateness;
    if (record.worst == nullptr || collective.lateness > record.worst->lateness) {
      record.worst = &collective;
    }
  }
  return record;
}

// Against the same steps of the rank that waited most.
Extra CompareWithPeer(const job::Job& job, const job::RankProfile& late,
                      const std::vector<const job::Step*>& steps) {
  const job::RankProfile* peer = nullptr;
  for (const job::RankProfile& profile : job.profiles) {
    if (&profile == &late) continue;
    if (peer == nullptr ||
        profile.causes[job::Cause::kPeerWait] > peer->causes[job::Cause::kPeerWait]) {
      peer = &profile;
    }
  }
  Stretches own{&late, "", {}};
  Stretches theirs{peer, "", {}};
  for (const job::Step* step : Thinned(steps, 32)) {
    const auto same =
        std::find_if(peer->steps.begin(), peer->steps.end(),
                     [&](const job::Step& each) { return each.number == step->number; });
    own.intervals.push_back(*step);
    if (same != peer->steps.end()) theirs.intervals.push_back(*same);
  }
  return FindExtra(own, theirs, job::kInCollectives);
}

}  // namespace

void FindStraggler(const job::Job& job, Findings& findings) {
  Record late;
  int64_t total = 0;
  for (const job::RankProfile& profile : job.profiles) {
    Record record = RecordOf(profile);
    total += record.total;
    if (record.total > late.total) late = std::move(record);
  }
  if (late.total == 0 || Ratio(late.total, total) < 0.75) return;
  const job::RankProfile& profile = *late.profile;
  const int64_t mean = late.total / std::ssize(late.by_step);
  std::vector<const job::Step*> steps;
  std::vector<int64_t> delays;
  int64_t cost = 0;
  for (const auto& [step, lateness] : late.by_step) {
    if (lateness < std::max(mean / 2, kLeastLateness)) continue;
    steps.push_back(step);
    cost += delays.emplace_back(lateness);
  }
  if (steps.size() < 3 || !profile.Matters(cost, kLargeShare)) return;

  const Extra extra = CompareWithPeer(job, profile, steps);
  Finding& finding = findings.emplace_back(FindingAbout(profile, job::AnyOf(extra.cause)));
  finding.restates = true;
  finding.cost = cost;
  finding.count = steps.size();
  finding.each = Median(delays);
  finding.place = extra.place;
  const std::string who =
      profile.rank ? fmt::format("rank {}", *profile.rank) : fmt::format("process {}", profile.pid);
  finding.text = fmt::format("{} reaches {} {} late in {} of steps{}", who,
                             NameOf(profile, *late.worst), FormatDuration(finding.each),
                             Percent(std::ssize(steps), static_cast<int64_t>(profile.judged_steps)),
                             extra.time > 0 ? "; the extra time is " + extra.text : "");
  finding.evidence = {
      fmt::format("it causes {} of the waiting in collectives{}", Percent(late.total, total),
                  Clause("worst at", PlaceOf(profile, *late.worst))),
      fmt::format("in such a step it spends {} more in {} than a rank that waits",
                  FormatDuration(extra.time), NameOf(extra.cause).text)};
  finding.advice = extra.lacks_line ? HowToLearnTheLine(profile)
                                    : "give the ranks equal work; if they have it, check that "
                                      "rank's host and GPU";
}

}  // namespace tracerd::explain
