#include "trace/diff/diff.h"

#include <cmath>
#include <set>

#include "trace/diff/routes.h"
#include "trace/diff/series.h"
#include "trace/diff/step_diff.h"
#include "trace/explain/wording.h"
#include "trace/store/trace.h"

namespace tracerd::diff {
namespace {

std::string WithoutLine(const std::string& kind) { return kind.substr(0, kind.rfind(':')); }

// The kind of `others` that is its like, or null.
StepSamples* FindLike(const StepSamples& kind, std::span<StepSamples> others,
                      const std::set<const StepSamples*>& paired) {
  for (StepSamples& other : others) {
    if (!paired.contains(&other) && WithoutLine(other.kind) == WithoutLine(kind.kind))
      return &other;
  }
  return nullptr;
}

// An edit can rename a run's main kind, but does not turn training into something else.
bool IsMainKindRenamed(std::span<StepSamples> first, std::span<StepSamples> second) {
  return FindLike(first[0], second, {}) == nullptr && FindLike(second[0], first, {}) == nullptr &&
         first[0].trains == second[0].trains;
}

void AddNotes(std::span<store::Trace> before, std::span<store::Trace> after, bool has_steps,
              Diff& diff) {
  const StepDiff& main = diff.kinds.front();
  if (std::max(main.core_wait[0], main.core_wait[1]) >= kShareOfABusyMachine) {
    diff.notes.push_back(fmt::format(
        "the runs waited for a core in {:.0f}% and {:.0f}% of their time, which is not counted",
        100 * main.core_wait[0], 100 * main.core_wait[1]));
  }
  if (std::abs(std::log(main.pace)) > 0.05) {
    diff.notes.push_back(
        fmt::format("most ops took {:.2f} times as long in the second run. The machine's speed "
                    "wanders enough to explain that, but so would larger inputs or fewer threads",
                    main.pace));
  }
  if (main.is_inconclusive)
    diff.notes.emplace_back(
        "to tell, record both runs again, one after the other, on a quiet machine and for more "
        "steps");
  if (!has_steps) {
    diff.notes.emplace_back(
        "a run without steps counts as one, so both must hold the same work: call tracerd.step(), "
        "or use --step-on");
  } else if (std::min(main.steps_before, main.steps_after) < kBatches) {
    diff.notes.emplace_back("with so few steps only large changes show; record 50 or more");
  }
  // Older traces do not list the `kernels` that `gpu` implies.
  const auto sources_of = [](const store::Trace& trace) {
    std::vector<std::string> sources = trace.info().sources;
    if (std::ranges::count(sources, "gpu") != 0) std::erase(sources, "kernels");
    return sources;
  };
  if (sources_of(before.front()) != sources_of(after.front())) {
    diff.notes.emplace_back("the runs were recorded with different sources, whose costs differ");
  }
  uint64_t lost = 0;
  for (const std::span<store::Trace> run : {before, after}) {
    for (const store::Trace& trace : run) lost += trace.CountLost();
  }
  if (lost != 0)
    diff.notes.push_back(Plural(lost, "event") + " lost, which may look like a change");
}

}  // namespace

absl::StatusOr<Diff> Compare(std::span<store::Trace> before, std::span<store::Trace> after) {
  if (std::optional<Diff> routes = CompareRoutes(before, after)) return *std::move(routes);
  ASSIGN_OR_RETURN(std::vector<StepSamples> first, SampleSteps(before));
  ASSIGN_OR_RETURN(std::vector<StepSamples> second, SampleSteps(after));
  Diff diff;
  if (first.empty() || second.empty()) return diff;
  std::set<const StepSamples*> paired;
  for (const StepSamples& kind : second) {
    const bool is_renamed = &kind == second.data() && IsMainKindRenamed(first, second);
    StepSamples* like = is_renamed ? first.data() : FindLike(kind, first, paired);
    if (like == nullptr) {
      diff.notes.push_back("only the second run has steps of the kind " + kind.kind);
      continue;
    }
    paired.insert(like);
    AlignLines(*like, kind);
    diff.kinds.push_back(CompareSteps(*like, kind));
  }
  for (const StepSamples& kind : first) {
    if (paired.contains(&kind)) continue;
    diff.notes.push_back("only the first run has steps of the kind " + kind.kind);
  }
  if (!diff.kinds.empty()) AddNotes(before, after, first[0].has_steps && second[0].has_steps, diff);
  return diff;
}

}  // namespace tracerd::diff
