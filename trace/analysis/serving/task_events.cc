#include "trace/analysis/serving/task_events.h"

#include <algorithm>

namespace tracerd::analysis {

TaskEvents::TaskEvents(store::Trace& trace, uint32_t process)
    : records_(ReadServingRecords(trace, process)), items_(records_.first_turns.size()) {
  for (const RequestRecord& request : records_.requests) {
    if (request.turns.empty()) continue;
    items_[records_.turns[request.turns.front()].task].push_back({{.start = request.start,
                                                                   .end = request.end,
                                                                   .name = request.name,
                                                                   .kind = model::EventKind::kOther,
                                                                   .flags = request.flags},
                                                                  request.args});
  }
}

bool TaskEvents::Take(const std::string& tid, const model::Event& event, std::string_view args) {
  const uint32_t turn = records_.TurnAt(tid, event.start);
  if (turn != kNoIndex) items_[records_.turns[turn].task].push_back({event, std::string(args)});
  return turn != kNoIndex;
}

std::map<uint32_t, std::vector<TaskEvents::Item>> TaskEvents::Finish() {
  std::vector<int64_t> ends(items_.size());
  for (const Turn& turn : records_.turns) ends[turn.task] = turn.end;
  std::vector<uint32_t> depths(items_.size());
  for (uint32_t task = 0; task < items_.size(); ++task) {
    const uint32_t maker = records_.MakerOf(task);
    if (maker != kNoIndex) depths[task] = (depths[records_.turns[maker].task] + 1) % kMaxDepth;
  }
  std::map<uint32_t, std::vector<Item>> roots;
  const auto start_of = [](const Item& item) { return item.event.start; };
  // A task is numbered after the one that made it.
  for (auto task = static_cast<uint32_t>(items_.size()); task-- > 0;) {
    if (items_[task].empty()) continue;
    std::ranges::stable_sort(items_[task], {}, start_of);
    const Turn& first = records_.turns[records_.first_turns[task]];
    (depths[task] != 0 ? items_[records_.turns[first.waker].task] : roots[first.track])
        .push_back({{.start = first.ready,
                     .end = ends[task],
                     .name = first.name,
                     .kind = model::EventKind::kOther},
                    "",
                    task});
  }
  for (auto& [track, tasks] : roots) std::ranges::stable_sort(tasks, {}, start_of);
  return roots;
}

}  // namespace tracerd::analysis
