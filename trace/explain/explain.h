// Says what bounds a job, and what to fix first. docs/reference/explain.md describes the method.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/for_each.h"
#include "base/progress.h"
#include "base/status.h"
#include "trace/explain/critical_path.h"
#include "trace/explain/finding.h"
#include "trace/job/job.h"

namespace tracerd::explain {

struct Verdict {
  // "input", "host", "gpu", "communication", "unexplained" or "server"; empty if there is nothing
  // to judge.
  std::string bound;
  std::string text;
  // What to say if there is no finding, and of a server in any case.
  std::string summary;
  std::vector<std::string> details;
  job::TimeByCause causes;  // of the mean rank
};

// An explanation points into itself, and into the traces.
struct Explanation {
  std::shared_ptr<std::deque<job::Reader>> readers;
  std::unique_ptr<job::Job> job;
  Verdict verdict;
  Findings findings;  // the most important first
  // What was left out, what is unsure, and what to record to learn more.
  std::vector<std::string> notes;
  std::optional<CriticalPath> path;
};

struct ExplainOptions {
  // Whose critical path to find. By default a median step of the rank that waits least.
  std::optional<int64_t> path_step;
  Progress progress;
  job::StatedPeaks peaks{};
  ForEach for_each = OneByOne;
};

absl::StatusOr<Explanation> Explain(std::span<store::Trace> traces, const ExplainOptions& options);

}  // namespace tracerd::explain
