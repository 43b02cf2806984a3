// How one process's requests are getting on, kept up from their events. Times are the trace's.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "daemon/flight/history.h"
#include "daemon/flight/recent.h"
#include "daemon/runtime/readings.h"
#include "daemon/runtime/settings.h"

namespace tracerd::flight {

// Something that has stood still while the rest of a server may have gone on.
struct Stall {
  int64_t since = 0;
  std::string what;  // such as "the event loop has been blocked"
};

class RequestWatch {
 public:
  explicit RequestWatch(const runtime::FlightSettings& settings) : settings_(settings) {}

  // It ignores the blocks that are not a server's.
  void AddBlock(const model::EventBlock& block, const FlightHistory& names);

  bool serves() const { return !routes_.empty() || !open_.empty(); }
  // The oldest that has lasted for longer than --hang-after.
  std::optional<Stall> FindStall(int64_t now) const;
  std::optional<Outlier> TakeOutlier() { return std::exchange(outlier_, std::nullopt); }
  // The start of the oldest open request.
  std::optional<int64_t> OldestOpen() const;
  // Of the requests that have ended since the last call.
  runtime::RouteReadings TakeReadings() { return std::exchange(readings_, {}); }

 private:
  struct Open {
    int64_t start = 0;
    int64_t last_turn = 0;
    std::string route;
    bool is_engines = false;
    bool has_responded = false;
  };

  void AddRequests(const model::EventBlock& block, const FlightHistory& names);
  void AddTurns(const model::EventBlock& block);
  void Judge(const model::Event& request, const std::string& route, model::Args args);

  const runtime::FlightSettings& settings_;
  std::map<std::string, RecentDurations> routes_;
  std::map<uint64_t, Open> open_;           // by key
  std::map<uint32_t, int64_t> open_steps_;  // by track: when a loop began the step that it is in
  int64_t last_batch_ = 0;
  int64_t longest_wait_ = 0;  // for the start of a response
  int64_t longest_step_ = 0;
  std::optional<Outlier> outlier_;
  runtime::RouteReadings readings_;
};

}  // namespace tracerd::flight
