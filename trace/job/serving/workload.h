// All the work of one process, and what each of its requests did or waited for.
#pragma once

#include <deque>

#include "trace/job/serving/work.h"

namespace tracerd::job {

// A time in which a request neither ran nor was ready to.
struct Gap : Interval {
  enum class Kind : uint8_t { kOther, kFuture, kLock };

  Kind kind = Kind::kOther;
  uint32_t activity = 0;           // what to call it if no other work explains it
  const WorkLane* loop = nullptr;  // on which it goes on
  uint32_t waker = kNoIndex;       // the request that ended it
  uint32_t waking_task = kNoIndex;
  // If it waited for a batch: where those run, and when its own had ended.
  WorkLane* batches = nullptr;
  int64_t served = 0;
};

struct Timeline {
  struct Stretch : Interval {
    const WorkLane* lane = nullptr;
    const Work* work = nullptr;  // its own, or null while it is ready and waits for the thread
  };

  std::vector<Stretch> stretches;
  std::vector<Gap> gaps;
  int64_t backlog_until = 0;
  const WorkLane* first_lane = nullptr;
};

struct Workload {
  // `indexes` gives each of the process's records its place in Server::requests, or kNoIndex.
  Workload(const ServingProcess& its_process, std::vector<uint32_t> its_indexes,
           ActivityTable& activities);

  // Of a request that has turns.
  Timeline TimelineOf(const analysis::RequestRecord& request, ActivityTable& activities) const;

  const ServingProcess& process;
  std::vector<uint32_t> indexes;
  std::deque<WorkLane> lanes;
  std::vector<std::pair<WorkLane*, Work*>> by_turn;
  std::vector<std::pair<WorkLane*, Work*>> by_batch;

 private:
  void AddTurns(ActivityTable& activities);
  void AddBatches(ActivityTable& activities);
  void FillFromPools(Work& batch) const;
  Gap DescribeGap(Interval time, uint32_t suspended, uint32_t resumed,
                  ActivityTable& activities) const;
};

}  // namespace tracerd::job
