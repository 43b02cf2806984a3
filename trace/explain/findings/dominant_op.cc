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
    if (is_beside && IsIn(other.cause, causes) && !other.IsArithmetic() && !other.is_sampled)
      time += other.time;
  }
  return time;
}

// Metrics, logging and the like: in a job that trains, a line that takes no part in the gradient.
bool IsBesideTraining(const job::RankProfile& profile, const job::Account& op) {
  if (!profile.trains || op.place.empty() || op.phase != job::Phase::kForward ||
      profile.kinds[op.kind].evaluates)
    return false;
  const auto has_gradient = [](const job::Account& other) {
    return other.phase == job::Phase::kBackward && !other.place.empty();
  };
  return std::ranges::any_of(profile.accounts, has_gradient) &&
         std::ranges::none_of(profile.accounts, [&](const job::Account& other) {
           return other.place == op.place &&
                  (other.phase == job::Phase::kBackward || other.IsArithmetic());
         });
}

// If its whole function has no part in the gradient, the other lines there go with it.
int64_t TimeBesideTraining(const job::RankProfile& profile, const job::Account& op) {
  if (!IsBesideTraining(profile, op)) return 0;
  int64_t time = 0;
  for (const job::Account& other : profile.accounts) {
    if (other.place.file != op.place.file || other.place.function != op.place.function) continue;
    if (other.phase != job::Phase::kForward && other.phase != job::Phase::kOther)
      return TimeOfLine(profile, op);
    if (other.cause == op.cause) time += other.time;
  }
  return std::max(time, TimeOfLine(profile, op));
}

bool IsOnAnEmbeddingsLine(const job::RankProfile& profile, const job::Account& op) {
  return std::ranges::any_of(profile.accounts, [&](const job::Account& other) {
    return other.place == op.place && other.meaning.Has(model::Meaning::kEmbedding);
  });
}

const char* AdviceFor(const job::RankProfile& profile, const job::Account& op, uint64_t calls,
                      bool is_beside_training) {
  if (op.IsArithmetic())
    return "this is the model's arithmetic: try lower precision, or smaller shapes";
  if (op.phase == job::Phase::kBackward && calls == 1 && IsOnAnEmbeddingsLine(profile, op))
    return "if that is a large embedding's dense gradient, make the table with sparse=True";
  if (calls >= 16) return "replace the loop around that line with one op on the whole tensor";
  return is_beside_training
             ? "it has no part in the gradient: compute it once, less often, or in a DataLoader's "
               "worker"
             : "check its shapes (--record shapes), and try another formulation or torch.compile";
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
    if (!is_regular || op.time / steps < kLeastPerStep || !profile.Matters(op.time, kNotableShare))
      continue;
    const int64_t beside = TimeBesideTraining(profile, op);
    const bool is_large = Ratio(op.time, kind.time) >= (op.IsArithmetic() ? 2.0 / 3 : 1.0 / 3) ||
                          Ratio(beside, kind.time) >= 1.5 * kLargeShare;
    if (!is_large || (kind.trains && kind.evaluates && op.IsArithmetic())) continue;
    is_done[op.kind] = true;
    Finding& finding = findings.emplace_back(FindingAbout(profile, job::AnyOf(cause)));
    // Arithmetic is the work itself, so nothing is promised.
    finding.cost = op.IsArithmetic() ? 0 : std::max(beside, TimeOfLine(profile, op));
    finding.count = kind.steps;
    finding.each = op.time / steps;
    finding.place = op.place;
    finding.is_of_one_line = true;
    const uint64_t calls = std::max<uint64_t>((op.calls + kind.steps / 2) / kind.steps, 1);
    const std::string whole = !profile.has_steps         ? "time"
                              : profile.kinds.size() > 1 ? fmt::format("step ({})", kind.name)
                                                         : "step";
    // A backward op's name is strange to its user, so the phase leads.
    const std::string what =
        fmt::format("{}, {}{}{}", op.name, Plural(calls, profile.gpu ? "kernel" : "call"),
                    profile.has_steps ? " per step" : "", Clause("from", op.place));
    finding.text =
        op.phase == job::Phase::kBackward
            ? fmt::format("backward is {} of the {}: {}",
                          Percent(kind.phases[op.phase], kind.phases.Sum()), whole, what)
            : fmt::format("one op is {} of the {}: {}", Percent(op.time, kind.time), whole, what);
    finding.evidence.push_back(fmt::format("that op alone takes {}, {} of the {}",
                                           FormatDuration(finding.each),
                                           Percent(op.time, kind.time), whole));
    finding.advice = AdviceFor(profile, op, calls, beside != 0);
  }
}

}  // namespace tracerd::explain
