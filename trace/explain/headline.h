// The sentences that stand for a finding, and for a whole explanation.
#pragma once

#include <string>

#include "base/text.h"
#include "trace/explain/explain.h"

namespace tracerd::explain {

// With the rank, unless the sentence has it or there is only one.
inline std::string Sentence(const Explanation& explanation, const Finding& finding) {
  const bool needs_rank = explanation.job->profiles.size() > 1 && finding.rank &&
                          !finding.IsFatal() && !finding.names_ranks;
  const std::vector<int32_t> ranks = finding.RanksAtFault();
  return needs_rank ? FormatRanges("rank", {ranks.begin(), ranks.end()}) + ": " + finding.text
                    : finding.text;
}

// Empty if there was nothing to judge.
inline std::string Headline(const Explanation& explanation) {
  return explanation.findings.empty() ? explanation.verdict.summary
                                      : Sentence(explanation, explanation.findings.front());
}

}  // namespace tracerd::explain
