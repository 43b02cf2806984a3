#pragma once

#include "base/status.h"
#include "proto/tracerd.pb.h"

namespace tracerd::fleet {

// Whether that daemon can record the agent that came with this program. The error gives the cause
// and the next step.
absl::Status CheckRecordsOurAgent(const v1::GetStatusResponse& daemon);

}  // namespace tracerd::fleet
