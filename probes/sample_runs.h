// Joins each thread's equal samples into runs, so that an idle thread costs next to nothing.
#pragma once

#include <algorithm>
#include <map>

#include "probes/sampling.h"

namespace tracerd::probes {

struct SampleRun : ThreadSample {
  int64_t start = 0;
  int64_t end = 0;
  uint64_t count = 0;
  double page_faults = 0;
};

class SampleRuns {
 public:
  // Calls `on_run` for each run that this ends.
  template <typename OnRun>
  void Add(const Sampling& sampling, OnRun on_run) {
    for (const ThreadSample& thread : sampling.threads) {
      SampleRun& run = open_[thread.tid];
      const bool goes_on = run.count != 0 && run.end == sampling.since &&
                           run.is_running == thread.is_running && run.wait == thread.wait &&
                           run.holds_gil == thread.holds_gil && AreEqual(run.stack, thread.stack);
      if (!goes_on && run.count != 0) on_run(run);
      if (goes_on) {
        run.run_time += thread.run_time;
        run.core_wait += thread.core_wait;
      } else {
        run = {thread, sampling.since, 0, 0};
      }
      run.page_faults +=
          thread.page_faults_per_ns * static_cast<double>(sampling.time - sampling.since);
      run.end = sampling.time;
      ++run.count;
    }
    std::erase_if(open_, [&](const auto& entry) {
      if (entry.second.end != sampling.time) on_run(entry.second);
      return entry.second.end != sampling.time;
    });
  }

  // By tid.
  const std::map<uint32_t, SampleRun>& open() const { return open_; }
  void Clear() { open_.clear(); }

 private:
  std::map<uint32_t, SampleRun> open_;
};

}  // namespace tracerd::probes
