// What `diff` prints.
#pragma once

#include "trace/diff/diff.h"

namespace tracerd::output {

inline constexpr const char* kNothingToCompare =
    "not applicable: the traces have no kind of step in common, or one holds no work";

void PrintDiff(const diff::Diff& diff);
// Scripts rely on it: keys may be added, and are never renamed.
void PrintDiffAsJson(const diff::Diff& diff);

}  // namespace tracerd::output
