// Reads the job's source, where this machine has it.
//
// Only Python files are read, and none that has changed since the trace began.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trace/job/job.h"

namespace tracerd::explain {

// For a daemon, which must not open a path that a job chose. Call it before any thread starts.
void StopReadingSources();

// Without its indentation, or empty.
std::string SourceOf(const store::Trace& trace, const job::Place& place);

// Whether that line matches any of the patterns, which are as model::Matches takes them.
bool SourceHas(const store::Trace& trace, const job::Place& place, std::string_view patterns);

// A line that adds to a list or a dictionary: one of `ran`, or else one beside
// those, or in a function that one of those calls by name. A sample seldom sees so short a line.
job::Place FindKeepingLine(const store::Trace& trace, std::span<const job::Place> ran);

// The first line of the user's own files, among those in any stack, that has that text.
job::Place FindInSource(const store::Trace& trace, std::string_view text);

}  // namespace tracerd::explain
