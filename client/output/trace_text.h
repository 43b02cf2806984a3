// What a trace holds, for people.
#pragma once

#include <cstdio>
#include <string>
#include <vector>

#include "trace/analysis/summary.h"

namespace tracerd::output {

// Such as "code 1" or "SIGKILL".
std::string DescribeExit(const model::Process& process);
// Each distinct note once.
std::vector<std::string> SourceNotes(std::span<const store::Trace> traces);
void PrintInfo(const std::vector<store::Trace>& traces);
// `top` 0 prints every row.
void PrintSummary(FILE* out, const analysis::Summary& summary, analysis::GroupBy group_by,
                  size_t top);
// Without the headline.
void PrintTable(FILE* out, const analysis::Summary& summary, analysis::GroupBy group_by,
                size_t top);

}  // namespace tracerd::output
