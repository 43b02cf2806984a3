// What a server's threads did in each turn and each batch.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <map>
#include <tuple>

#include "trace/job/serving/server.h"

namespace tracerd::job {

struct Piece {
  uint32_t activity = 0;
  int64_t time = 0;
};

// A time in which a thread waited for something that other work may explain.
struct ThreadWait : Interval {
  uint32_t activity = 0;
  bool is_for_lock = false;  // and not for a future, a queue or an event
};

struct Work : Interval {
  absl::InlinedVector<Piece, 2> pieces;  // with the waits, they add up to its length
  std::vector<ThreadWait> waits;
  uint32_t turn = kNoIndex;
  // These are indexes in Server::requests.
  uint32_t request = kNoIndex;
  std::vector<uint32_t> members;  // in order, if it is a batch
  uint32_t oversized = kNoIndex;  // the one for whose size the model took longer
  double oversize = 0;            // that share of the model's time
  int64_t model_time = 0;

  bool Serves(uint32_t member) const { return std::ranges::binary_search(members, member); }
};

// One thread's turns, or its batches.
struct WorkLane {
  enum class Kind : uint8_t { kLoop, kPool, kRequests, kBatches, kEngine };

  Kind kind = Kind::kLoop;
  std::string tid;
  std::vector<Work> works;  // in order, and apart
};

class ActivityTable {
 public:
  explicit ActivityTable(std::vector<Activity>& activities) : activities_(activities) {}

  uint32_t Intern(Activity activity);
  Activity& operator[](uint32_t index) { return activities_[index]; }

 private:
  std::vector<Activity>& activities_;
  std::map<std::tuple<State, model::Wait, bool, bool, std::string, uint32_t>, uint32_t> known_;
};

// The user's innermost line in a turn's stack, or 0. The line that started the server is not in it.
model::FrameId OwnLineInTurn(const Reader& reader, model::FrameId stack);

// Fills in what the lane's works hold.
void MeasureLane(const ServingProcess& process, WorkLane& lane, ActivityTable& activities);

// Adds the times outside any turn in which samples show that the thread was not free: it ran the
// user's code, as in a callback, or waited for the GIL.
void AddWorkBetweenTurns(const ServingProcess& process, WorkLane& lane);

}  // namespace tracerd::job
