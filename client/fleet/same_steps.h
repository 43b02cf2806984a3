#pragma once

#include <cstdint>
#include <span>

#include "proto/tracerd.pb.h"

namespace tracerd::fleet {

// A step that no rank will have begun in `lead_us`, so that all can record from it. 0 unless the
// processes that take steps are several ranks of one job, which count them alike.
uint64_t ChooseCommonStep(std::span<const v1::Process> processes, double lead_us);

}  // namespace tracerd::fleet
