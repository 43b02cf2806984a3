// What a server's process loses: the time in which its requests are held up by a fault.
#pragma once

#include "trace/digest/digest.h"
#include "trace/explain/serving/roots.h"

namespace tracerd::digest {

// Fills in a digest whose process and interval are set. Requests that are open together share each
// moment equally, so that the losses are wall time and not latency.
void AddRequests(const job::Server& server, const explain::Roots& roots, Digest& digest);

}  // namespace tracerd::digest
