// Phrases that findings share.
#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

#include "trace/base/text.h"
#include "trace/explain/job.h"

namespace tracerd {

// "12%"
std::string Percent(int64_t part, int64_t whole);
// "train.py:21", or nothing.
std::string ShortPlace(const Place& place);
// "augment, train.py:21"
std::string FunctionAndPlace(const Place& place);
// Such as ", from train.py:21", or nothing if the place is unknown.
std::string Clause(std::string_view lead, const Place& place);
// "12.0 ms per step", or for a runner without steps "12.0 ms".
std::string PerStep(const Runner& runner, int64_t time);
// Such as "every 20th step waits" or "3 of 80 steps wait", given the numbers of those steps.
std::string WhichSteps(const Runner& runner, const std::vector<int64_t>& numbers,
                       std::string_view verb);
// A line for each of the largest accounts.
std::vector<std::string> ListAccounts(const Runner& runner, const std::vector<Account>& accounts);

}  // namespace tracerd
