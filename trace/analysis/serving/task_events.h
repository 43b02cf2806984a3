// Sorts the events of threads by the task whose work they are.
#pragma once

#include <string>
#include <vector>

#include "trace/analysis/serving/records.h"

namespace tracerd::analysis {

class TaskEvents {
 public:
  struct Item {
    model::Event event;
    std::string args;
    uint32_t task = kNoIndex;  // if the event stands for a whole task
  };

  TaskEvents(store::Trace& trace, uint32_t process);

  // False if the event lies in no turn.
  bool Take(const std::string& tid, const model::Event& event, std::string_view args);
  // Call after the last Take. Gives the tasks that lie in no other, by the track of their first
  // turn.
  std::map<uint32_t, std::vector<Item>> Finish();
  // In order of start: its events, its requests, and the tasks that it made and that have any.
  const std::vector<Item>& ItemsOf(uint32_t task) const { return items_[task]; }

  // Past this many tasks in one another, the next one stands alone.
  static constexpr uint32_t kMaxDepth = 32;

 private:
  ServingRecords records_;
  std::vector<std::vector<Item>> items_;
};

}  // namespace tracerd::analysis
