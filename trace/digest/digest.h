// Reduces a process's minute to a few numbers and lines. See docs/reference/fleets.md.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "trace/job/job.h"

namespace tracerd::digest {

inline constexpr int64_t kMinute = 60'000'000'000;

// A process to digest, with what only its longer past can tell.
struct Subject {
  uint32_t process = 0;
  model::Interval window;
  std::string tid;  // of the thread that takes its steps
  bool trains = false;
  bool serves = false;
  // It has stood still from then on, though it should be moving.
  std::optional<int64_t> stalled_since;
  bool is_in_collective = false;
};

struct Loss {
  job::Cause cause = job::Cause::kPython;
  job::Place place;  // may be empty
  int64_t time = 0;
};

// It lies within one minute of the clock. What is neither work nor lost is start-up, an ending, or
// a server's idle time.
struct Digest : model::Interval {
  uint32_t process = 0;
  uint64_t steps = 0;  // or requests, that ended in it
  int64_t work = 0;
  std::vector<Loss> losses{};  // the largest first
};

// A digest for each subject and each minute that its window touches.
std::vector<Digest> DigestMinutes(store::Trace& trace, std::span<const Subject> subjects);

}  // namespace tracerd::digest
