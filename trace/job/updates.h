// Finds when optimizers do their own work. step(closure), which Lightning and L-BFGS call, also
// runs the forward and backward passes inside the optimizer's span.
#pragma once

#include <map>
#include <vector>

#include "trace/job/job.h"

namespace tracerd::job {

inline bool IsBackward(const model::Event& op, model::Role role) {
  return role == model::Role::kBackward || op.Has(model::Event::kBackward) || op.link != 0;
}

class UpdateFinder {
 public:
  explicit UpdateFinder(const store::Trace& trace) : trace_(trace) {}

  // The blocks of each thread must come in order.
  void Add(const model::EventBlock& block);
  std::vector<uint32_t> BackwardTracks() const;
  // By tid: the optimizers' spans, less their closures.
  Updates Finish();

 private:
  struct Thread {
    std::vector<Interval> steps;
    std::vector<Interval> zero_grads;
    std::vector<Interval> backward_passes;
    std::vector<int64_t> forward_starts;  // inside `steps`
    uint64_t last_sequence = 0;           // of a backward op
    bool has_left_pass = true;
    bool is_in_forward = false;
  };

  const store::Trace& trace_;
  std::map<uint32_t, Thread> threads_;  // by track
};

}  // namespace tracerd::job
