// Follows allocations and frees through time, across a process's threads.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "trace/analysis/grouping.h"

namespace tracerd::analysis {

// One device of one process. Only memory that was allocated while recording counts.
struct MemoryUse {
  struct Point {
    int64_t time;
    int64_t bytes;
  };

  int64_t pid = 0;
  std::string device;  // such as "cpu" or "cuda:0"
  Point peak{};
  int64_t end_bytes = 0;
  int64_t older_freed = 0;  // of blocks from before the recording, which are in no other figure
  // The highest point in each of up to kPoints equal stretches of the trace.
  static constexpr size_t kPoints = 200;
  std::vector<Point> timeline;
};

struct RowMemory {
  int64_t allocated = 0;
  int64_t at_peak = 0;  // alive at the peak of its own device
  int64_t at_end = 0;
};

// What was alive at each of some times.
struct MemoryCensus {
  struct Count {
    int64_t bytes = 0;
    uint64_t blocks = 0;
  };

  std::vector<int64_t> times;  // in order
  // By device and row, one for each time.
  std::map<std::pair<std::string, Grouping::Row>, std::vector<Count>> alive;
};

// Appends each device's use to `uses`, and adds to `rows` what each row's ops allocated. `blocks`
// are those of the process's threads that hold memory events.
void FollowMemory(store::Trace& trace, uint32_t process, const std::vector<size_t>& blocks,
                  Grouping& grouping, std::vector<MemoryUse>& uses, std::vector<RowMemory>& rows,
                  MemoryCensus* census = nullptr);

// From the arguments of a memory event.
std::string DeviceOfMemory(std::string_view args);

// As MemoryUse::device has it.
std::string NameOfGpu(int64_t index);

}  // namespace tracerd::analysis
