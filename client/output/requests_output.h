// A server's routes and requests, as text and as JSON.
#pragma once

#include <cstdio>

#include "base/json_writer.h"
#include "trace/job/serving/server.h"

namespace tracerd::output {

using Requests = std::vector<const job::ServedRequest*>;

// All of them if `most` is 0.
Requests SlowestRequests(const job::Server& server, size_t most);

void PrintRoutes(FILE* out, const job::Server& server);
// Where the main route's usual and slow requests spend their time.
void PrintStates(FILE* out, const job::Server& server);
void PrintRequestList(FILE* out, const job::Server& server, const Requests& requests);
void PrintRequest(FILE* out, const job::Server& server, const job::ServedRequest& request);

// An object with the members "routes" and "requests".
void AddServer(JsonWriter& json, const job::Server& server, const Requests& requests);

}  // namespace tracerd::output
