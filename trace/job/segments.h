// Cuts each kind of block into segments.
#pragma once

#include <vector>

#include "trace/job/job.h"
#include "trace/job/lane.h"

namespace tracerd::job {

// A segment for each outermost op, wait for data and compilation, and for the time between them.
// With `is_helper`, only the segments that work for the step's own thread: backward ops, or in a
// process that does not train, any op.
void CutThread(const RankProfile& profile, size_t block, bool is_helper, std::vector<Segment>& out);

Phase PhaseOfWork(const RankProfile& profile, const model::Event& work, const model::Link& link);

// A segment for each kernel, copy and memset, named after its op if it has one.
void CutStream(const RankProfile& profile, size_t block, std::vector<Segment>& out);

// A segment for each CUDA call that waits for the device.
void CutCalls(const RankProfile& profile, size_t block, std::vector<Segment>& out);

// A segment for each garbage collection, and for the profiler's own work.
void CutPauses(const RankProfile& profile, size_t block, std::vector<Segment>& out);

// A segment for the wait in each collective, and one for its transfer.
std::vector<Segment> CutCollectives(const RankProfile& profile, bool on_gpu);

}  // namespace tracerd::job
