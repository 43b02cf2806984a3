// What `jobs` prints. The jobs have been ranked.
#pragma once

#include <vector>

#include "client/output/missing_host.h"
#include "proto/tracerd.pb.h"

namespace tracerd::output {

// A line for each.
void PrintJobs(const std::vector<v1::Job>& jobs);
void PrintJobsInFull(const std::vector<v1::Job>& jobs);
void PrintJobsAsJson(const std::vector<v1::Job>& jobs, const MissingHosts& missing);

}  // namespace tracerd::output
