#pragma once

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <system_error>
#include <thread>
#include <vector>

namespace tracerd {

// No more than `wanted`, nor than the cores that this thread may use, nor than eight.
inline size_t UsefulThreads(size_t wanted) {
  constexpr size_t kMost = 8;
  cpu_set_t cores{};
  if (wanted > 1 && sched_getaffinity(0, sizeof(cores), &cores) == 0)
    wanted = std::min<size_t>(wanted, CPU_COUNT(&cores));
  return std::min(wanted, kMost);
}

// Calls `task` with each number below `count`, on this thread and as many more as are allowed.
inline void RunInParallel(size_t count, size_t most_threads,
                          const std::function<void(size_t)>& task) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t index = next++; index < count; index = next++) task(index);
  };
  std::vector<std::jthread> threads;
  try {
    while (threads.size() + 1 < std::min(count, most_threads)) threads.emplace_back(work);
  } catch (const std::system_error&) {
    // Under a low `ulimit -u`, the threads that there are do it all.
  }
  work();
}

}  // namespace tracerd
