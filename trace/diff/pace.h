// Tells the machine's speed from the job's.
#pragma once

#include <map>
#include <optional>

#include "trace/diff/series.h"

namespace tracerd::diff {

// An op on one line of one module, or that module's Python, which both runs call equally often.
struct ReferenceOp {
  Row row;
  Times times;
  double usual = 0;
};

std::vector<ReferenceOp> FindReferenceOps(const std::array<const StepSamples*, 2>& runs,
                                          const Counts& steps);

// How fast the machine was in each step, by most of the reference ops. A shared machine wanders by
// more than the regressions that matter, but it slows all ops together.
std::array<Series, 2> FindPaces(const std::vector<ReferenceOp>& references, const Counts& steps);

Series AtOnePace(Series times, const Series& paces);

// Not all ops follow the machine's pace alike. For one that runs in many places, most of those say
// how it does. `limit` bounds that, lest most of them be the regression.
std::map<std::string, double> FindDrifts(const std::vector<ReferenceOp>& references,
                                         const std::array<Series, 2>& paces, double limit);

std::optional<double> PaceOfViews(const StepSamples& before, const StepSamples& after);

}  // namespace tracerd::diff
