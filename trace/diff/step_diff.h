// Compares one kind of step between two runs.
#pragma once

#include "trace/diff/diff.h"
#include "trace/diff/step_samples.h"

namespace tracerd::diff {

// Of a run's time, spent waiting for a core.
inline constexpr double kShareOfABusyMachine = 0.03;

StepDiff CompareSteps(const StepSamples& before, const StepSamples& after);

}  // namespace tracerd::diff
