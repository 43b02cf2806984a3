// Reads traces into a Job: finds its ranks, matches their collectives and keeps their accounts.
#pragma once

#include <deque>
#include <span>

#include "base/for_each.h"
#include "base/progress.h"
#include "trace/job/job.h"
#include "trace/job/reader.h"

namespace tracerd::job {

// `readers` gets one for each trace, and the job points into them.
Job ReadJob(std::span<store::Trace> traces, std::deque<Reader>& readers, const Progress& progress,
            const ForEach& for_each);

}  // namespace tracerd::job
