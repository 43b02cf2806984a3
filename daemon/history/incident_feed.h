// The last incidents, for those who watch. It is in memory, as a full disk is often the incident.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <vector>

#include "proto/tracerd.pb.h"

namespace tracerd::history {

class IncidentFeed {
 public:
  static constexpr size_t kKept = 1000;

  // Its id must be above last_id().
  void Add(const v1::Incident& incident) {
    const std::lock_guard held(lock_);
    if (incidents_.size() == kKept) incidents_.pop_front();
    incidents_.push_back(incident);
    last_id_ = incident.id();
    has_grown_.notify_all();
  }

  int64_t last_id() const {
    const std::lock_guard held(lock_);
    return last_id_;
  }

  // Waits for up to `patience` if there are none.
  std::vector<v1::Incident> After(int64_t id, std::chrono::milliseconds patience) const {
    std::unique_lock held(lock_);
    has_grown_.wait_for(held, patience, [&] { return last_id_ > id; });
    return {std::ranges::upper_bound(incidents_, id, {}, &v1::Incident::id), incidents_.end()};
  }

 private:
  mutable std::mutex lock_;
  mutable std::condition_variable has_grown_;
  std::deque<v1::Incident> incidents_;
  int64_t last_id_ = 0;
};

}  // namespace tracerd::history
