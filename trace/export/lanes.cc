#include "trace/export/lanes.h"

#include <algorithm>

namespace tracerd::exporter {

uint32_t Lanes::Place(const model::Event& event, bool is_instant) {
  CloseUntil(event.start);
  if (is_instant) return 0;
  if (!event.Has(model::Event::kAsync) && (ends_[0].empty() || event.end <= ends_[0].back())) {
    ends_[0].push_back(event.end);
    return 0;
  }
  const uint32_t lane = FindSpareLane(event.end);
  ends_[lane].push_back(event.end);
  spare_ends_.emplace(event.end, lane);
  UpdateRoom(lane);
  return lane;
}

void Lanes::CloseUntil(int64_t time) {
  for (; !ends_[0].empty() && ends_[0].back() <= time; ends_[0].pop_back())
    visitor_.End(0, ends_[0].back());
  for (; !spare_ends_.empty() && spare_ends_.top().first <= time; spare_ends_.pop()) {
    const auto [end, lane] = spare_ends_.top();
    visitor_.End(lane, end);
    ends_[lane].pop_back();
    UpdateRoom(lane);
  }
}

uint32_t Lanes::FindSpareLane(int64_t end) {
  if (room_[1] < end) {
    ends_.resize(2 * ends_.size());
    room_.assign(2 * ends_.size(), INT64_MIN);
    for (uint32_t lane = 1; lane < ends_.size(); ++lane) UpdateRoom(lane);
  }
  size_t node = 1;
  while (node < ends_.size()) node = room_[2 * node] >= end ? 2 * node : 2 * node + 1;
  return node - ends_.size();
}

void Lanes::UpdateRoom(uint32_t lane) {
  size_t node = ends_.size() + lane;
  room_[node] = ends_[lane].empty() ? INT64_MAX : ends_[lane].back();
  while ((node /= 2) != 0) room_[node] = std::max(room_[2 * node], room_[2 * node + 1]);
}

}  // namespace tracerd::exporter
