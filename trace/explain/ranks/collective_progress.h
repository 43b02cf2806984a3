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
  std::string group;  // such as "group 3 (TENSOR_PARALLEL)"
  int64_t elements = 0;
  std::string dtype;

  // Such as "all_reduce #51", or "send".
  std::string Name() const;
  job::Place place() const { return caller->PlaceOf(stack); }
};

// The first collective of a group that has not completed.
struct StuckCollective {
  std::vector<CollectiveCall> entered;
  std::vector<const LastMoments*> missing;
  int64_t unseen_ranks = 0;           // of the group, that are not in the trace
  std::vector<int64_t> unseen;        // which they are, if a dump says so
  std::vector<std::string> progress;  // a line for each rank
};

// The first number that one rank used in a later step than another did.
struct SkippedCollective {
  CollectiveCall usual;
  CollectiveCall late;
  bool may_be_earlier = false;  // the trace has no call before it
};

// A collective that is open on one rank, though it needs them all and another has completed it.
struct Lag {
  CollectiveCall call;
  const LastMoments* ahead = nullptr;
};

struct CollectiveProgress {
  std::optional<StuckCollective> stuck;  // the one that is nearest to the cause
  std::vector<CollectiveCall> waits;     // the oldest open call of each rank that has one
  // Those that others wait for, and that wait for no one.
  std::vector<const LastMoments*> absent;
  std::vector<CollectiveCall> mismatch;  // of one number in one group, and yet not alike
  std::vector<Lag> lags;                 // one for each rank at most
  std::optional<SkippedCollective> skipped;
};

// After a timeout, a backend ends the open calls with an error, which is not to complete them.
CollectiveProgress CompareCollectives(std::span<const LastMoments> processes, bool has_timed_out);

}  // namespace tracerd::explain
