// Tells the traces of several jobs apart, as in a directory of a host's snapshots.
#pragma once

#include <string>
#include <vector>

#include "trace/store/trace.h"

namespace tracerd::edit {

struct JobTraces {
  std::string id;  // empty if they do not say
  std::vector<store::Trace> traces;
};

// Traces with a job's id go by that. The others are of one job if they share a process, or are
// different ranks of one world. Jobs and their traces keep the order that they are given in.
std::vector<JobTraces> SplitByJob(std::vector<store::Trace> traces);

}  // namespace tracerd::edit
