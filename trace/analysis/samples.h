// A process's samples, and the counters that were read with them.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "trace/model/thread_states.h"
#include "trace/store/trace.h"

namespace tracerd::analysis {

// A run of equal samples. The last was taken at its end.
struct Sample : model::Interval {
  model::FrameId stack = 0;
  uint32_t count = 1;
  model::Wait wait = model::Wait::kNone;
  bool holds_gil = false;
  int64_t core_wait = 0;  // the part of its length in which the thread was queued for a core
  int64_t page_faults = 0;
  int64_t run_time = 0;  // on a core, as the kernel counted it

  bool is_running() const { return wait == model::Wait::kNone; }
  int64_t period() const { return length() / count; }
  // How much of `intervals` it covers, without the wait for a core. They are in order, and apart.
  int64_t OwnTimeIn(std::span<const model::Interval> intervals) const;
};

struct SampledThread {
  uint32_t track = 0;
  std::vector<Sample> samples;  // in order, and apart
};
using SampledThreads = std::map<std::string, SampledThread>;  // by tid

SampledThreads ReadSamples(store::Trace& trace, uint32_t process);

// How long the thread was queued for a core in that time.
int64_t CoreWaitIn(std::span<const Sample> samples, model::Interval interval);

struct Reading {
  int64_t time = 0;
  double value = 0;
};

// Of the probes' counter that has that role, in order.
std::vector<Reading> ReadCounter(store::Trace& trace, uint32_t process, model::Role role,
                                 model::Interval within);
std::optional<double> MeanOf(std::span<const Reading> readings);

}  // namespace tracerd::analysis
