// What `explain` prints.
#pragma once

#include <cstdio>

#include "base/json_writer.h"
#include "trace/explain/explain.h"

namespace tracerd::output {

// `path_rows` is how much of the critical path to show.
void PrintExplanation(FILE* out, const explain::Explanation& explanation, size_t path_rows);
// The verdict and the top findings, a line each, for the end of `run`.
void PrintTopFindings(FILE* out, const explain::Explanation& explanation);

// Scripts rely on it: keys may be added, and are never renamed.
void AddExplanationKeys(JsonWriter& json, const explain::Explanation& explanation);

}  // namespace tracerd::output
