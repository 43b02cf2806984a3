// The verdict on a server, and its caveats.
#pragma once

#include "trace/explain/explain.h"
#include "trace/job/serving/server.h"

namespace tracerd::explain {

// It keeps the causes of `of_steps`, which scripts may read.
Verdict JudgeServer(const job::Server& server, const Verdict& of_steps);

void ListServerCaveats(const job::Job& job, std::vector<std::string>& notes);

}  // namespace tracerd::explain
