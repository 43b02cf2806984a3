// Cuts each kind of block into pieces.
#pragma once

#include <vector>

#include "trace/explain/job.h"
#include "trace/explain/lane.h"

namespace tracerd {

// A piece for each outermost op, wait for data and compilation, and for the time between them. With
// `is_helper`, only the pieces that work for the step's own thread: backward ops, or in a process
// that does not train, any op.
void CutThread(const Runner& runner, size_t block, bool is_helper, std::vector<Piece>& out);

// A piece for each kernel, copy and memset, named after its op if it has one.
void CutStream(const Runner& runner, size_t block, std::vector<Piece>& out);

// A piece for each CUDA call that waits for the device.
void CutCalls(const Runner& runner, size_t block, std::vector<Piece>& out);

// A piece for each garbage collection, and for the profiler's own work.
void CutPauses(const Runner& runner, size_t block, std::vector<Piece>& out);

// A piece for the wait in each collective, and one for its transfer.
std::vector<Piece> CutCollectives(const Runner& runner, bool on_gpu);

}  // namespace tracerd
