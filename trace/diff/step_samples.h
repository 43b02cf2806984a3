// Measures a sample of a run's steps, finely enough to be added up by op, kernel, module or line.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/status.h"
#include "trace/explain/finding.h"
#include "trace/store/trace.h"

namespace tracerd::diff {

inline constexpr const char* kOutsideOps = "code outside operators";

struct Cell {
  std::string name;    // of the innermost op or span
  std::string kernel;  // empty for time on the host
  std::string module;
  job::Place place;
  bool is_op = false;
  bool is_loader = false;
  bool is_gap = false;  // between ops, with a sampled line
  bool is_blocked =
      false;  // samples show it asleep or waiting, which a faster machine does not speed up
  size_t first_step = 0;     // of its rank, among all ranks' sampled steps
  std::vector<float> times;  // its own, in each sampled step of its rank
  double calls = 0;          // per step
  float usual = 0;           // its rank's median, times that rank's share of the steps

  bool on_gpu() const { return !kernel.empty(); }
};

// Of one kind of step, without warm-up. All ranks' steps are pooled.
struct StepSamples {
  std::string kind;
  uint64_t steps = 0;
  int64_t time = 0;
  bool trains = false;
  bool has_steps = false;                // or else all that was recorded counts as one
  std::map<std::string, int64_t> views;  // as in job::Observations, of the first rank
  bool has_gpu = false;
  bool has_samples = false;
  std::vector<int64_t> lengths;     // of the sampled steps
  std::vector<int64_t> core_waits;  // in each of them
  std::vector<Cell> cells;
};

// The kind with the most time first.
absl::StatusOr<std::vector<StepSamples>> SampleSteps(std::span<store::Trace> traces);

// Renumbers the lines of `before` as they are in `after`, where the file may have been edited.
void AlignLines(StepSamples& before, const StepSamples& after);

}  // namespace tracerd::diff
