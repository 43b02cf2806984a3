// Code outside operators that takes most of every step. With a GPU, gpu_idle has that time.
#include "trace/explain/close_look.h"
#include "trace/explain/finders.h"
#include "trace/explain/statistics.h"
#include "trace/explain/wording.h"

namespace tracerd {

void FindSlowPython(const Runner& runner, Findings& findings) {
  // Between short ops, healthy jobs spend over half of their time there.
  constexpr double kMostOfTheTime = 0.75;
  constexpr int64_t kLeastPerStep = 5'000'000;
  if (runner.gpu || runner.ops == 0 || !runner.has_steps || !runner.requests.empty()) return;
  std::vector<Interval> steps;
  std::vector<int64_t> times;
  for (const Step& step : runner.steps) {
    if (step.is_warm_up || !step.is_detailed) continue;
    steps.push_back(step);
    times.push_back(step.causes[Cause::kPython]);
  }
  const int64_t usual = Median(times);
  const int64_t steady = Scaled(usual, static_cast<double>(runner.judged_steps));
  if (usual < kLeastPerStep || !runner.Matters(steady, kMostOfTheTime)) return;

  const Extra extra =
      FindExtra({&runner, "", Thinned(steps, 32)}, {&runner, "", {}}, ~AnyOf(Cause::kPython));
  Finding& finding = findings.emplace_back(runner.About(AnyOf(Cause::kPython)));
  finding.count = runner.judged_steps;
  finding.each = usual;
  finding.place = extra.place;
  finding.text = fmt::format(
      "{} goes to {}{}", PerStep(runner, finding.cost), NameOf(Cause::kPython).text,
      extra.lacks_line ? Clause("most of all before", extra.place) : ", most of all " + extra.text);
  finding.advice = extra.lacks_line
                       ? kSamplesWouldTell
                       : "make that line faster, or move it to a DataLoader's worker or a thread";
  if (extra.lacks_line && !runner.trains) finding.doubt = "it may be a server's wait for requests";
}

}  // namespace tracerd
