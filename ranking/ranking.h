// Ranks jobs by the time that they lost, from what one host or many know of them.
//
// The views in deploy/clickhouse and deploy/duckdb do the same sums.
#pragma once

#include <vector>

#include "proto/tracerd.pb.h"

namespace tracerd::ranking {

// A rank that waits less than the others by this share of the time lags.
inline constexpr double kLeastLag = 0.05;

void AddLoss(const std::string& cause, int64_t time_us, v1::Totals& totals);

// Puts the parts of each job together and works its figures out. The most lost time comes first.
std::vector<v1::Job> Rank(std::vector<v1::Job> parts);

// Lengthens the periods of the job's course until there are about `most` or fewer.
void Coarsen(v1::Job& job, int64_t most);

}  // namespace tracerd::ranking
