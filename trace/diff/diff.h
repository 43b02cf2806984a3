// What changed per step between two runs, separated from noise. docs/internals/diagnosis.md has the
// method.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "trace/explain/finding.h"
#include "trace/store/trace.h"

namespace tracerd::diff {

// kSite is an op on one line.
enum class DiffBy : uint8_t { kSite, kOp, kKernel, kModule, kLine };
inline constexpr std::array<std::string_view, 5> kDiffByNames = {"site", "op", "kernel", "module",
                                                                 "line"};

// A row that changed by more than its noise. Times are per step, at the first run's pace.
struct Change {
  DiffBy by = DiffBy::kSite;
  bool on_gpu = false;
  std::string name;
  job::Place place;  // in the second run, if it has that line
  int64_t before = 0;
  int64_t after = 0;
  int64_t noise = 0;
  double calls_before = 0;
  double calls_after = 0;

  int64_t delta() const { return after - before; }
};

struct Percentile {
  int64_t percent = 0;
  int64_t before = 0;
  int64_t after = 0;
};

// Of one kind of step, or of one route's requests.
struct StepDiff {
  std::string kind;
  std::string text;
  uint64_t steps_before = 0;
  uint64_t steps_after = 0;
  // As measured: medians, or means if what changed is not in every step.
  int64_t before = 0;
  int64_t after = 0;
  // How much longer the ops that did not change took in the second run.
  double pace = 1;
  // Of each run's time, how much it waited for a core. That is never counted.
  std::array<double, 2> core_wait{};
  // The step's change that is sure to be the job's own, and its share of the step. 0 if there is
  // none.
  int64_t change = 0;
  double share = 0;
  // The share that it may be, if all that could be the machine's doing is the job's.
  double largest_share = 0;
  bool is_inconclusive = false;
  std::string module;           // that most of it is in, if any
  std::vector<Change> changes;  // the largest first
  // Only a route has them. Its `before` and `after` are those of the one that changed most.
  std::vector<Percentile> percentiles;
};

struct Diff {
  std::vector<StepDiff> kinds;  // the one with the most time first; none if the runs share none
  std::vector<std::string> notes;
};

absl::StatusOr<Diff> Compare(std::span<store::Trace> before, std::span<store::Trace> after);

}  // namespace tracerd::diff
