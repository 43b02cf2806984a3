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
  // that has fired in this process, and it has fired `steps_taken` times. Returns whether one that
  // recorded the GPU was forgotten.
  bool Update(std::span<const abi::Window> wanted, StepRule highest_rule, uint64_t now,
              uint64_t steps_taken = 0);

  // A window that wants others of kDeviceSources is held, and does not open.
  void SetReady(SourceSet ready) { ready_ = ready; }
  // Opens those that are no longer held, and wait for no step. Returns whether there was one.
  bool OpenReleased(uint64_t now);

  // Returns whether a window opened or closed, or is one step from opening.
  bool OnStep(StepRule rule, StepRule highest_rule, uint64_t now);

  // A forked child goes on with its parent's windows, but counts steps of its own.
  void RestartInChild(uint64_t now);

  void PublishTo(abi::Header& header) const;

  bool IsEmpty() const { return is_empty_; }
  // What threads should write now.
  SourceSet Recording() const;
  // What sources should be ready for. CUPTI is slow to start and reports late, so it is on from
  // one step before a window opens until the daemon withdraws it.
  SourceSet Prepared() const;
  // Whether the flight recorder has a window, and no capture does.
  bool HasOnlyFlightRecorder() const;
  // Whether a window that has yet to open wants the GPU.
  bool AwaitsDevice() const;
  // Whether any window does.
  bool WantsDevice() const;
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
    uint64_t delay = 0;  // further boundaries, as the GPU's source was not ready in time

    bool InUse() const { return window.capture != 0; }
  };

  Slot* Find(uint64_t capture);
  bool IsHeld(const Slot& slot) const;
  void OpenIfDue(Slot& slot, uint64_t now) const;
  // At a boundary.
  void OpenOrPutOff(Slot& slot, uint64_t now) const;

  std::array<Slot, abi::kMaxWindows> slots_{};
  bool is_empty_ = true;
  SourceSet ready_ = kDeviceSources;
};

}  // namespace tracerd::agent
