#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>

#include "base/status.h"

namespace tracerd::fleet {

struct SlurmJob {
  std::string id;  // as SLURM_JOB_ID has it, which for an array's task is not what users type
  std::string nodes;
  // While a job completes, squeue names only the nodes that are still at it.
  bool may_lack_nodes = false;
};

// Asks squeue, and then sacct. Nothing if there is no Slurm here, or it does not know the job.
// Their errors, and which task of an array was chosen, go to stderr.
absl::StatusOr<std::optional<SlurmJob>> FindSlurmJob(const std::string& id,
                                                     std::chrono::microseconds timeout);

struct SlurmNode {
  std::string address;    // NodeAddr, with IPv6 in brackets
  std::string host_name;  // NodeHostname
};

// By NodeName, which need not be a name in DNS. Empty, with a warning, if sinfo cannot say.
std::map<std::string, SlurmNode> FindSlurmNodes(const std::string& nodes,
                                                std::chrono::microseconds timeout);

}  // namespace tracerd::fleet
