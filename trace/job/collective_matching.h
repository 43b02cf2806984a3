#pragma once

#include "trace/job/job.h"

namespace tracerd::job {

// A send or a receive, which not every rank takes part in.
inline bool IsPointToPoint(std::string_view name) {
  return name.ends_with("send") || name.ends_with("recv") || name.ends_with("recvAnySource");
}

// Pairs the ranks' parts in each collective, to tell waiting for the last rank from transfer.
void MatchCollectives(Job& job);

}  // namespace tracerd::job
