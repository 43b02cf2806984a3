// A server's steps are its module calls, and so hold the time between requests. This takes it out.
#pragma once

#include "trace/analysis/steps.h"

namespace tracerd::analysis {

// Where samples show that the threads which call the model had nothing to do, a step ends as that
// wait begins, and the next starts as it ends. Sets `idle_time`.
void LeaveOutIdleTime(store::Trace& trace, uint32_t process, Steps& steps);

}  // namespace tracerd::analysis
