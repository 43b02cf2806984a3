// One stretch of holding CUPTI, from subscribing to letting go. Used by one thread at a time, which
// must not hold the pool's lock: CUPTI calls back into it.
#pragma once

#include <string>

#include "agent/cupti/buffer_pool.h"
#include "agent/cupti/library.h"
#include "agent/cupti/record_forwarder.h"

namespace tracerd::agent::cupti {

class Session {
 public:
  // `on_filled` is called, on any thread, when ForwardFilled has work.
  Session(const Library& library, void (*on_filled)());

  // Returns why it failed, or an empty string. After a failure nothing is held.
  std::string Start();
  void ForwardFilled();
  // Also asks for part-filled buffers, which CUPTI never delivers by itself.
  void Flush();
  // Returns why records may be missing, or an empty string.
  std::string Stop();

 private:
  CUptiResult Configure();
  void EnableExtras() const;
  void DisableKinds() const;
  void LetGo();

  const Library& library_;
  RecordForwarder forwarder_;
  CUpti_SubscriberHandle subscriber_ = nullptr;
};

}  // namespace tracerd::agent::cupti
