// The part of an explanation that compares kernels and collectives with the hardware's peaks.
#pragma once

#include <cstdio>

#include "base/json_writer.h"
#include "trace/job/job.h"

namespace tracerd::output {

// Prints nothing unless the shapes of a large op are known.
void PrintEfficiency(FILE* out, const job::Efficiency& efficiency);
void AddEfficiency(JsonWriter& json, const job::Efficiency& efficiency);

}  // namespace tracerd::output
