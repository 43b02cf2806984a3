// Posts each incident to a URL, in order, on a thread of its own. A receiver that is slow or down
// costs a bounded queue, from which the oldest are dropped.
#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "daemon/runtime/readings.h"
#include "daemon/runtime/settings.h"
#include "daemon/runtime/trouble.h"
#include "proto/tracerd.pb.h"

namespace tracerd::ship {

class Webhook {
 public:
  // The destructor tries those that are left once, for a few seconds at most.
  explicit Webhook(runtime::ShipSettings settings);

  void Post(const v1::Incident& incident);
  void Read(runtime::FleetReadings& readings) const;

 private:
  void Work(const std::stop_token& stop);
  // Unavailable if it is worth another try.
  absl::Status Try(const std::string& body, const std::function<bool()>& should_give_up) const;

  runtime::ShipSettings settings_;
  runtime::Trouble trouble_{"the webhook answers again"};
  std::atomic<uint64_t> drops_ = 0;

  std::mutex lock_;
  std::condition_variable_any has_work_;
  std::deque<std::string> bodies_;
  std::jthread thread_;
};

}  // namespace tracerd::ship
