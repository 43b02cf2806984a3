// A time in each sampled step of two runs, and how much of its change may be noise.
#pragma once

#include <array>
#include <cmath>
#include <vector>

#include "trace/diff/diff.h"
#include "trace/diff/step_samples.h"

namespace tracerd::diff {

// A run is cut into so many stretches, to tell its error.
inline constexpr size_t kBatches = 8;
// Identical runs differ by more than the steps of one do, as memory lies differently in each. A
// time may differ by this many times its spread within a run.
inline constexpr double kSpreadsBetweenRuns = 10;
// But by no more of itself than these. Short ops and Python are mostly cache misses.
inline constexpr double kToleranceBesidePeers = 0.05;
inline constexpr double kToleranceOfLongOps = 0.10;
inline constexpr double kToleranceOfShortOps = 0.50;
inline constexpr double kToleranceInFewSteps = 0.20;
inline constexpr double kShortOp = 25'000;

using Series = std::vector<double>;

using Counts = std::array<size_t, 2>;  // of each run's sampled steps

using Times = std::array<Series, 2>;  // in each sampled step of each run

struct Row {
  struct Part {
    const Cell* cell;
    size_t run;
    double factor;
  };

  Change change;
  bool is_loader = false;
  bool is_blocked = false;
  bool is_gap = true;  // all of its cells are
  bool is_uneven = false;
  bool has_changed = false;
  std::vector<Part> parts;
  std::array<double, 2> calls{};
  // Over its cells in both runs: their time, and the part of it that may be noise.
  double weight = 0;
  double tolerated = 0;

  void Add(const Cell& cell, size_t run, double factor = 1) {
    is_loader |= cell.is_loader;
    is_gap &= cell.is_gap;
    is_blocked |= cell.is_blocked && change.place == cell.place;
    calls[run] += cell.calls;
    parts.push_back({&cell, run, factor});
  }
  // Not kept: where ranks run different ops, both the rows and the steps grow with the ranks.
  Times AddUp(const Counts& steps) const {
    Times times = {Series(steps[0]), Series(steps[1])};
    for (const auto& [cell, run, factor] : parts) {
      for (size_t i = 0; i < cell->times.size(); ++i)
        times[run][cell->first_step + i] += factor * cell->times[i];
    }
    return times;
  }
  bool HasSameCalls() const { return std::abs(calls[0] - calls[1]) <= 0.01 * calls[0]; }
};

struct Level {
  double value = 0;
  double error = 0;
};

double Mean(const Series& values);
Level LevelOf(const Series& times, bool by_mean);
// The share by which these times may differ between identical runs, and at most `most`.
double ToleranceFromData(const Times& times, double most);

}  // namespace tracerd::diff
