// Every thread's stack at this moment, for `tracectl stacks`.
#pragma once

#include "probes/sampling.h"
#include "proto/tracerd.pb.h"

namespace tracerd::api {

// Reading stacks can block, so keep it off the event loop.
void DumpStacks(const probes::SampleTarget& target, bool with_native, v1::ProcessStacks& out);

// The same for a process without an agent.
v1::ProcessStacks DumpStacksOfPid(int32_t pid, bool with_native);

bool RunsEventLoop(const v1::ProcessStacks& stacks);

}  // namespace tracerd::api
