#pragma once

#include <chrono>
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
absl::StatusOr<std::optional<SlurmJob>> FindSlurmJob(const std::string& id,
                                                     std::chrono::microseconds timeout);

}  // namespace tracerd::fleet
