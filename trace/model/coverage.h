// Keeps Process::coverage in order, as sources start and stop and as traces are cut.
#pragma once

#include <string>
#include <vector>

#include "trace/model/event.h"
#include "trace/model/metadata.h"

namespace tracerd::model {

// The end of an interval that goes on. It is stored so, and a reader ends it with the trace. So it
// is written once, and is right wherever the writer stops.
inline constexpr int64_t kStillRecording = kMaxTime - 1;

// Of one source in one process. Past this, the last interval takes in the later ones.
inline constexpr size_t kMaxCoverageIntervals = 1024;

bool IsRecording(const Process& process, const std::string& source);
void BeginCoverage(Process& process, const std::string& source, int64_t time);
// Does nothing unless the source is recording.
void EndCoverage(Process& process, const std::string& source, int64_t time);

void ClipIntervals(std::vector<Interval>& intervals, Interval window);
void ClipCoverage(Process& process, Interval window);

}  // namespace tracerd::model
