// What each part of a request's latency is owed to. A wait is owed to the work in front, so one
// fault has its own time and that of its victims, and no time is counted twice.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "trace/job/serving/server.h"

namespace tracerd::explain {

enum class Fault : uint8_t {
  kNone,  // the request's usual work
  kLine,
  kGarbageCollection,
  kCompile,
  kMachine,
  kSize,
  kLoad,       // waiting behind usual work
  kIdleQueue,  // waiting for a batch while none runs
};

struct Root {
  Fault fault = Fault::kNone;
  job::State state = job::State::kPython;  // tells the kinds of usual work apart
  job::Place place;
  uint32_t activity = 0;  // the one that took most there
  std::vector<int64_t> long_times;
};

class Roots {
 public:
  explicit Roots(const job::Server& server);

  const std::vector<Root>& all() const { return roots_; }
  size_t IndexOf(const job::Part& part) const;
  // The mean time of each root in those of Server::requests.
  std::vector<int64_t> MeanOf(std::span<const uint32_t> requests) const;
  // Such as "sleeping in refresh_flags, app.py:29".
  std::string Describe(const Root& root) const;

 private:
  const job::Server& server_;
  std::vector<Root> roots_;
  std::vector<size_t> by_activity_;  // 0 if it is usual work
};

// The requests that make a route's p99: its slowest twentieth, if those are clearly slower.
std::span<const uint32_t> TailOf(const job::Server& server, const job::Route& route);
std::span<const uint32_t> FasterHalfOf(const job::Route& route);

// Such as "sleeping", "awaiting a socket" or "running the model".
std::string DescribeActivity(const job::Activity& activity);
// Such as "waiting for the event loop, behind POST /embed/25 sleeping in refresh_flags, app.py:29".
std::string DescribePart(const job::Server& server, const job::ServedRequest& request,
                         const job::Part& part);

}  // namespace tracerd::explain
