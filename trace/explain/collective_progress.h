// Compares the ranks' collectives by sequence number, to find where they stopped or fell out of
// step.
#pragma once

#include <span>

#include "trace/explain/last_moments.h"

namespace tracerd::explain {

struct CollectiveCall {
  const LastMoments* caller = nullptr;
  int64_t sequence = 0;
  std::optional<int64_t> step;
  int64_t start = 0;
  model::CollectiveKind kind = model::CollectiveKind::kUnknown;
  model::StringId name = 0;
  model::FrameId stack = 0;

  // Such as "all_reduce #51".
  std::string Name() const;
  job::Place place() const { return caller->PlaceOf(stack); }
};

// The first collective of a group that has not completed.
struct StuckCollective {
  std::vector<CollectiveCall> entered;
  std::vector<const LastMoments*> missing;
  int64_t unseen_ranks = 0;           // of the group, that are not in the trace
  std::vector<std::string> progress;  // a line for each rank
};

// The first number that one rank used in a later step than another did.
struct SkippedCollective {
  CollectiveCall usual;
  CollectiveCall late;
  bool may_be_earlier = false;  // the trace has no call before it
};

struct CollectiveProgress {
  std::optional<StuckCollective> stuck;
  std::optional<SkippedCollective> skipped;
};

CollectiveProgress CompareCollectives(std::span<const LastMoments> processes);

}  // namespace tracerd::explain
