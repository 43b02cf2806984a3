// Splits a row's events into lanes within which they nest. Each takes the first lane that it fits,
// which is found without visiting the others: concurrent requests can make very many.
#pragma once

#include <cstdint>
#include <functional>
#include <queue>
#include <vector>

#include "trace/export/timeline.h"

namespace tracerd::exporter {

class Lanes {
 public:
  // It tells `visitor` of each end.
  explicit Lanes(TimelineVisitor& visitor) : visitor_(visitor) {}

  // Events come in order of start. Instants and synchronous events that fit get lane 0.
  uint32_t Place(const model::Event& event, bool is_instant);
  void CloseAll() { CloseUntil(INT64_MAX); }

 private:
  using SpareEnd = std::pair<int64_t, uint32_t>;  // and its lane

  void CloseUntil(int64_t time);
  uint32_t FindSpareLane(int64_t end);
  void UpdateRoom(uint32_t lane);

  TimelineVisitor& visitor_;
  // Of each lane's open events, the innermost last. Their number is a power of two.
  std::vector<std::vector<int64_t>> ends_ = {{}};
  std::priority_queue<SpareEnd, std::vector<SpareEnd>, std::greater<>> spare_ends_;
  // A binary tree with its root at 1, whose leaves are the lanes. A node has the latest end that
  // fits in a spare lane below it.
  std::vector<int64_t> room_ = {INT64_MIN, INT64_MIN};
};

}  // namespace tracerd::exporter
