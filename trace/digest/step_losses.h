// What a process that takes steps loses: the time in which it does not run the model.
#pragma once

#include "trace/digest/digest.h"

namespace tracerd::digest {

class StepLosses {
 public:
  // Both must outlive it. It adds steps to the profile, so that they cover the subject's window.
  StepLosses(job::RankProfile& profile, const Subject& subject);

  // Fills in a digest whose interval is set.
  void AddTo(Digest& digest) const;

 private:
  void AddLoop(model::Interval interval, Digest& digest) const;
  void AddEdge(model::Interval interval, Digest& digest) const;
  void AddStall(model::Interval interval, Digest& digest) const;

  const job::RankProfile& profile_;
  const Subject& subject_;
  std::vector<int64_t> step_ends_;
  model::Interval loop_;  // between start-up and the ending
};

}  // namespace tracerd::digest
