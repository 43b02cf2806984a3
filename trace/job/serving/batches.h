// Ties requests to the batches that served them, and finds the inputs that made those slow.
#pragma once

#include "trace/job/serving/workload.h"

namespace tracerd::job {

// One for each of Server::requests, all with their gaps.
using Timelines = std::vector<Timeline>;

// For the batches of which an engine or the user has told.
void LinkToldBatches(Workload& workload, Server& server, Timelines& timelines);

// For the waits that no one has told of. Returns whether it found any batch.
bool LinkBatchesByRule(Workload& workload, Timelines& timelines, ActivityTable& activities);

void MarkOversizedWork(Workload& workload, const Server& server);

}  // namespace tracerd::job
