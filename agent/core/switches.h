// Tells the daemon when each of abi::kSwitchedSources is able to record, for a trace's coverage.
// Nothing here locks, so a source may call it at any time.
#pragma once

#include "proto/shm_abi.h"

namespace tracerd::agent {

void SwitchSources(SourceSet sources, bool is_on);

// For a new region, once it is in the gate.
void PublishSwitches(abi::Header& header);

}  // namespace tracerd::agent
