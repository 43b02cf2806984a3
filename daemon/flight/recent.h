// What the flight recorder remembers of the last few steps, requests and waits.
#pragma once

#include <deque>
#include <string>

#include "daemon/runtime/settings.h"
#include "trace/analysis/outliers.h"

namespace tracerd::flight {

inline constexpr size_t kRememberedSteps = 128;

// A step or a request that took far longer than usual.
struct Outlier {
  std::string name;
  int64_t start = 0;
  int64_t end = 0;
  int64_t usual = 0;
  bool is_request = false;
};

class RecentDurations {
 public:
  void Add(int64_t duration);
  // Gives the usual duration if this one is an outlier that is worth a snapshot, and else 0.
  int64_t AddAndJudge(int64_t duration, const runtime::FlightSettings& settings);
  // Its median is 0 before there are enough to tell.
  analysis::Usual Usual(size_t enough = 1) const;

 private:
  std::deque<int64_t> durations_;
};

struct Stretch {
  int64_t from;
  int64_t to;
};

class RecentStretches {
 public:
  void Add(Stretch stretch);
  int64_t TimeIn(Stretch whole) const;

 private:
  std::deque<Stretch> stretches_;
};

}  // namespace tracerd::flight
