// The agent's claim on CUPTI, which is how its clients agree on an owner, and the callbacks that
// come with it. There is one in a process. Used by one thread at a time.
#pragma once

#include "agent/cupti/library.h"

namespace tracerd::agent::cupti::subscription {

// `library` must outlive the process.
CUptiResult Take(const Library& library);

// The rest do nothing unless it is held.

// Writes a record for each node that the job adds to a CUDA graph.
void WatchGraphNodes(bool is_on);

// Gives it up by unloading CUPTI from the job. That is safe only at the end of a CUDA call, so it
// waits for the job's next one, and until then the claim is still held.
void DetachAtNextCall();

// Gives it up at once, also in place of a detach that has yet to happen.
void Release();

}  // namespace tracerd::agent::cupti::subscription
