// Phrases that findings share.
#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

#include "base/text.h"
#include "trace/job/job.h"

namespace tracerd::explain {

// "12%"
std::string Percent(int64_t part, int64_t whole);
// "12.5 TFLOP/s"
std::string FormatRate(double per_second, std::string_view unit);
// Such as ", from train.py:21", or nothing if the place is unknown.
std::string Clause(std::string_view lead, const job::Place& place);
// "12.0 ms per step", or for a rank without steps "12.0 ms".
std::string PerStep(const job::RankProfile& profile, int64_t time);
// Such as "every 20th step waits" or "3 of 80 steps wait", given the numbers of those steps.
std::string WhichSteps(const job::RankProfile& profile, const std::vector<int64_t>& numbers,
                       std::string_view verb);
// A line for each of the largest accounts.
std::vector<std::string> ListAccounts(const job::RankProfile& profile,
                                      const std::vector<job::Account>& accounts);

// By its kind or, if that is unknown, by its span's or its kernel's name.
std::string NameCollective(model::CollectiveKind kind, std::string_view name);

}  // namespace tracerd::explain
