// One op on one line that takes much of a step, forward or backward. A backward op is named after
// its autograd node, and has the line of its forward op.
#include "base/statistics.h"
#include "trace/explain/finders.h"
#include "trace/explain/wording.h"

namespace tracerd::explain {
namespace {

// Rewriting the line also removes its other ops in that phase, and the time between them.
int64_t TimeOfLine(const job::RankProfile& profile, const job::Account& op) {
  if (op.place.empty()) return op.time;
  const job::CauseSet causes =
      profile.gpu ? job::AnyOf(op.cause) : job::AnyOf(op.cause, job::Cause::kPython);
  int64_t time = 0;
  for (const job::Account& other : profile.accounts) {
    const bool is_beside =
        other.place == op.place && other.phase == op.phase && other.kind == op.kind;
    if (is_beside && IsIn(other.cause, causes) && !other.IsArithmetic()) time += other.time;
  }
  return time;
}

}  // namespace

void FindDominantOp(const job::RankProfile& profile, Findings& findings) {
  constexpr int64_t kLeastPerStep = 1'000'000;
  const job::Cause cause = profile.gpu ? job::Cause::kKernel : job::Cause::kOp;
  std::vector<bool> is_done(profile.kinds.size());
  for (const job::Account& op : profile.accounts) {
    if (op.cause != cause || is_done[op.kind]) continue;
    const job::StepKind& kind = profile.kinds[op.kind];
    const auto steps = static_cast<int64_t>(kind.steps);
    const bool is_regular = op.calls * 2 >= kind.steps;
    if (!is_regular || op.time / steps < kLeastPerStep ||
        !profile.Matters(op.time, kNotableShare) ||
        Ratio(op.time, kind.time) < (op.IsArithmetic() ? 2.0 / 3 : 1.0 / 3)) {
      continue;
    }
    is_done[op.kind] = true;
    Finding& finding = findings.emplace_back(FindingAbout(profile, job::AnyOf(cause)));
    // Arithmetic is the work itself, so nothing is promised.
    finding.cost = op.IsArithmetic() ? 0 : TimeOfLine(profile, op);
    finding.count = kind.steps;
    finding.each = op.time / steps;
    finding.place = op.place;
    const uint64_t calls = std::max<uint64_t>((op.calls + kind.steps / 2) / kind.steps, 1);
    const std::string whole = !profile.has_steps         ? "time"
                              : profile.kinds.size() > 1 ? fmt::format("step ({})", kind.name)
                                                         : "step";
    finding.text = fmt::format(
        "{} is {} of the {}: {}, {}{}{}",
        op.phase == job::Phase::kOther ? "one op" : job::kPhaseNames[static_cast<size_t>(op.phase)],
        Percent(op.phase == job::Phase::kOther ? finding.each : kind.phases[op.phase],
                kind.phases.Sum()),
        whole, op.name, Plural(calls, profile.gpu ? "kernel" : "call"),
        profile.has_steps ? " per step" : "", Clause("from", op.place));
    finding.evidence.push_back(fmt::format("that op alone takes {}, {} of the {}",
                                           FormatDuration(finding.each),
                                           Percent(op.time, kind.time), whole));
    if (op.IsArithmetic()) {
      finding.advice = "this is the model's arithmetic: try lower precision, or smaller shapes";
    } else if (calls >= 16) {
      finding.advice = "replace the loop around that line with one op on the whole tensor";
    } else {
      finding.advice =
          "check its shapes (--record shapes), and try another formulation or torch.compile";
    }
  }
}

}  // namespace tracerd::explain
