// Divides one request's latency into its parts.
#pragma once

#include "trace/job/serving/workload.h"

namespace tracerd::job {

// Fills in the parts of that one of Server::requests.
void KeepAccount(const Workload& workload, const Timeline& timeline, uint32_t request,
                 Server& server, ActivityTable& activities);

// A task that waited for a lock waited for what its holder did meanwhile. Call once the holder has
// its account.
void FollowLocks(const Timeline& timeline, uint32_t request, Server& server);

}  // namespace tracerd::job
