// Decides, step by step, which captures record in this process. It only keeps the books: the
// caller holds the agent's lock, and switches the sources.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "proto/handshake.h"

namespace tracerd::agent {

class Schedule {
 public:
  // Windows not in `wanted` are forgotten; new ones are armed. `highest_rule` is the best rule
  // that has fired in this process, and it has fired `steps_taken` times.
  void Update(std::span<const abi::Window> wanted, StepRule highest_rule, uint64_t now,
              uint64_t steps_taken = 0);

  // Returns whether a window opened or closed, or is one step from opening.
  bool OnStep(StepRule rule, StepRule highest_rule, uint64_t now);

  // A forked child goes on with its parent's windows, but counts steps of its own.
  void RestartInChild(uint64_t now);

  void PublishTo(abi::Header& header) const;

  bool IsEmpty() const { return is_empty_; }
  // What threads should write now.
  SourceSet Recording() const;
  // What sources should be ready for. CUPTI is slow to start and reports late, so `gpu` is on from
  // one step before a window opens until the daemon withdraws it.
  SourceSet Prepared() const;
  // The --step-on of a window that has not closed, or null.
  const abi::Window* WindowWithNamedSteps() const;

 private:
  struct Slot {
    abi::Window window;
    uint64_t lead = 0;  // boundaries before it opens
    uint64_t seen = 0;  // boundaries so far, of `rule`
    StepRule rule = StepRule::kNone;
    uint64_t opened = 0;
    uint64_t closed = 0;

    bool InUse() const { return window.capture != 0; }
  };

  Slot* Find(uint64_t capture);

  std::array<Slot, abi::kMaxWindows> slots_{};
  bool is_empty_ = true;
};

}  // namespace tracerd::agent
