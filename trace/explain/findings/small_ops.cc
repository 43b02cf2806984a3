// Python loops over many small ops, whose time is mostly the cost of calling them.
#include <set>

#include "base/statistics.h"
#include "trace/explain/finders.h"
#include "trace/explain/source_text.h"
#include "trace/explain/wording.h"
#include "trace/job/reader.h"

namespace tracerd::explain {
namespace {

constexpr job::CauseSet kCalling =
    job::AnyOf(job::Cause::kOp, job::Cause::kPython, job::Cause::kLaunch, job::Cause::kLayout);
constexpr int64_t kLongestSmallOp = 30'000;  // with the Python around it
constexpr double kShareOfALoop = 0.25;
// One op on the whole tensor still has the arithmetic to do.
constexpr double kSavedByFusing = 0.85;

struct Loop {
  job::Place place;
  int64_t time = 0;
  uint64_t calls = 0;
  uint64_t backward_calls = 0;
  bool is_arithmetic = false;

  void Add(const job::Account& account) {
    if (place.empty() && !account.name.empty()) place = account.place;
    time += account.time;
    calls += account.calls;
    backward_calls += account.phase == job::Phase::kBackward ? account.calls : 0;
    is_arithmetic |= account.IsArithmetic();
  }
  bool HasSmallOps(const job::RankProfile& profile, uint64_t fewest_per_step) const {
    return calls >= fewest_per_step * profile.judged_steps &&
           time / kLongestSmallOp < static_cast<int64_t>(calls);
  }
};

Finding About(const job::RankProfile& profile, const Loop& loop) {
  Finding finding = FindingAbout(
      profile, profile.gpu ? job::AnyOf(job::Cause::kLaunch) : job::AnyOf(job::Cause::kOp));
  finding.cost = Scaled(loop.time, kSavedByFusing);
  finding.each = finding.cost / static_cast<int64_t>(finding.count);
  finding.place = loop.place;
  finding.is_of_one_line = true;
  finding.evidence.push_back(
      fmt::format("that is {} of the time, at {} for each op and the Python around it",
                  Percent(loop.time, profile.judged_time),
                  FormatDuration(loop.time / static_cast<int64_t>(loop.calls))));
  return finding;
}

}  // namespace

void FindUnfusedOptimizer(const job::RankProfile& profile, Findings& findings) {
  constexpr uint64_t kFewestOps = 100;
  Loop loop;
  for (const job::Account& account : profile.accounts) {
    if (account.phase == job::Phase::kOptimizer && IsIn(account.cause, kCalling)) loop.Add(account);
  }
  if (!profile.has_steps || !loop.HasSmallOps(profile, kFewestOps) ||
      !profile.Matters(loop.time, kShareOfALoop))
    return;
  Finding& finding = findings.emplace_back(About(profile, loop));
  finding.restates = profile.gpu.has_value();
  finding.text = fmt::format("the optimizer loops over its parameters in Python: {} take {}{}",
                             Plural(loop.calls / profile.judged_steps, "small op"),
                             PerStep(profile, loop.time), Clause("at", loop.place));
  for (const char* constructor : {"AdamW(", "Adam(", "SGD(", "RMSprop(", "Adagrad("}) {
    const job::Place made = FindInSource(profile.reader->trace(), constructor);
    if (made.empty()) continue;
    finding.text += Clause("made at", finding.place = made);
    break;
  }
  finding.advice =
      "make the optimizer with fused=True or, if it has no such argument, foreach=True";
}

void FindSmallOps(const job::RankProfile& profile, Findings& findings) {
  constexpr uint64_t kFewestOps = 100;
  if (profile.gpu || !profile.has_steps) return;
  std::map<std::pair<std::string, uint32_t>, Loop> lines;
  for (const job::Account& account : profile.accounts) {
    const bool is_own_work = account.is_sampled || account.phase == job::Phase::kOptimizer;
    if (!is_own_work && !account.place.empty() && IsIn(account.cause, kCalling))
      lines[{account.place.file, account.place.line}].Add(account);
  }
  // A loop's body can have several lines.
  std::map<std::tuple<bool, std::string, std::string>, Loop> loops;
  std::map<const Loop*, int64_t> longest;
  for (const auto& [key, line] : lines) {
    // autograd's own ops have the line of backward(), which is no loop.
    if (!line.HasSmallOps(profile, kFewestOps) || line.backward_calls * 10 > line.calls * 9)
      continue;
    Loop& loop = loops[{line.is_arithmetic, line.place.file, line.place.function}];
    if (line.time > std::exchange(longest[&loop], std::max(longest[&loop], line.time)))
      loop.place = line.place;
    loop.time += line.time;
    loop.calls += line.calls;
    loop.is_arithmetic = line.is_arithmetic;
  }
  for (const auto& [key, loop] : loops) {
    if (!profile.Matters(loop.time, loop.is_arithmetic ? kShareOfALoop : 1.5 * kLargeShare))
      continue;
    const auto is_named = [&](const Finding& other) {
      return other.profile == &profile && other.kind == "dominant_op" && other.cost > 0 &&
             other.place.file == loop.place.file && other.place.function == loop.place.function;
    };
    if (std::ranges::any_of(findings, is_named)) continue;
    Finding& finding = findings.emplace_back(About(profile, loop));
    finding.text = fmt::format("a loop of {} takes {}, in {}",
                               Plural(loop.calls / profile.judged_steps, "small op"),
                               PerStep(profile, loop.time), job::FunctionAndPlace(loop.place));
    finding.advice = "replace the loop with ops on the whole tensor, or torch.compile it";
    if (!loop.is_arithmetic) continue;
    finding.urgency = Urgency::kMinor;
    finding.doubt = "it may be the model's own layers or time steps, which cannot be batched";
  }
}

}  // namespace tracerd::explain
