// One stretch of using CUPTI's Activity API. Used by one thread at a time, which must not hold the
// pool's lock: CUPTI calls back into it.
#pragma once

#include "agent/cupti/library.h"
#include "agent/cupti/record_forwarder.h"

namespace tracerd::agent::cupti {

class Session {
 public:
  // `on_filled` is called, on any thread, when ForwardFilled has work.
  Session(const Library& library, void (*on_filled)());

  // Records kernels, copies and memsets. After a failure no kind is enabled.
  CUptiResult Start(bool sets_clock);
  // Adds or takes away the rest: calls, waits, overhead and the nodes of graphs.
  CUptiResult RecordCalls(bool is_on);
  bool records_calls() const { return records_calls_; }
  const RecordForwarder& forwarder() const { return forwarder_; }

  void ForwardFilled(bool is_forced = false);
  // Also asks for part-filled buffers, which CUPTI never delivers by itself.
  void Flush();
  // Flushes until the records of all that has been launched are in. False if that took too long.
  bool CatchUp();
  // Takes the buffers that work which does not end has held back. True if some was running.
  bool CutHungWorkShort();
  // False if CUPTI kept some buffers.
  bool Stop();

 private:
  void DisableCalls() const;
  bool ForceFlush();
  void CountDropped() const;

  const Library& library_;
  RecordForwarder forwarder_;
  bool records_calls_ = false;
};

}  // namespace tracerd::agent::cupti
