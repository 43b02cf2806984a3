// Code outside operators that takes most of every step. With a GPU, gpu_idle has that time.
#include "base/statistics.h"
#include "trace/explain/drill_down.h"
#include "trace/explain/finders.h"
#include "trace/explain/wording.h"

namespace tracerd::explain {

void FindSlowPython(const job::RankProfile& profile, Findings& findings) {
  // Between short ops, healthy jobs spend over half of their time there.
  constexpr double kMostOfTheTime = 0.75;
  constexpr int64_t kLeastPerStep = 5'000'000;
  if (profile.gpu || profile.ops == 0 || !profile.has_steps || !profile.requests.empty()) return;
  std::vector<job::Interval> steps;
  std::vector<int64_t> times;
  for (const job::Step& step : profile.steps) {
    if (step.is_left_out || !step.is_detailed) continue;
    steps.push_back(step);
    times.push_back(step.causes[job::Cause::kPython]);
  }
  const int64_t usual = Median(times);
  const int64_t steady = Scaled(usual, static_cast<double>(profile.judged_steps));
  if (usual < kLeastPerStep || !profile.Matters(steady, kMostOfTheTime)) return;

  const Extra extra = FindExtra({&profile, "", Thinned(steps, 32)}, {&profile, "", {}},
                                ~job::AnyOf(job::Cause::kPython));
  Finding& finding = findings.emplace_back(FindingAbout(profile, job::AnyOf(job::Cause::kPython)));
  finding.count = profile.judged_steps;
  finding.each = usual;
  finding.place = extra.place;
  finding.text = fmt::format(
      "{} goes to {}{}", PerStep(profile, finding.cost), NameOf(job::Cause::kPython).text,
      extra.lacks_line ? Clause("most of all before", extra.place) : ", most of all " + extra.text);
  finding.advice = extra.lacks_line
                       ? kSamplesWouldTell
                       : "make that line faster, or move it to a DataLoader's worker or a thread";
  if (extra.lacks_line && !profile.trains) finding.doubt = "it may be a server's wait for requests";
}

}  // namespace tracerd::explain
