// What the daemon tells of itself and its jobs at one moment, for the metrics.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace tracerd::runtime {

// Since the daemon started.
struct DaemonTotals {
  uint64_t captures = 0;
  uint64_t events = 0;
  uint64_t lost = 0;
  uint64_t expired = 0;
  std::map<std::string, uint64_t> snapshots = {
      {"death", 0}, {"fault", 0}, {"hang", 0}, {"request", 0}, {"slow", 0}};
};

// Of its slowest process, but for the count.
struct JobReading {
  uint64_t processes = 0;
  uint64_t steps = 0;
  double step_seconds = 0;
  double seconds_since_step = 0;
};

// A histogram of latencies for each route.
struct RouteReadings {
  static constexpr std::array kBounds = {0.005, 0.01, 0.025, 0.05, 0.1,  0.25, 0.5,
                                         1.0,   2.5,  5.0,   10.0, 30.0, 60.0};
  static constexpr size_t kMostRoutes = 32;
  struct Histogram {
    std::array<uint64_t, kBounds.size() + 1> counts{};
    double seconds = 0;
  };

  Histogram& Of(const std::string& route) {
    return routes[routes.size() < kMostRoutes || routes.contains(route) ? route : "(other routes)"];
  }
  void Add(const std::string& route, double seconds) {
    Histogram& histogram = Of(route);
    ++histogram.counts[std::ranges::lower_bound(kBounds, seconds) - kBounds.begin()];
    histogram.seconds += seconds;
  }
  void Add(const RouteReadings& more) {
    for (const auto& [route, added] : more.routes) {
      Histogram& histogram = Of(route);
      for (size_t i = 0; i < added.counts.size(); ++i) histogram.counts[i] += added.counts[i];
      histogram.seconds += added.seconds;
    }
  }

  std::map<std::string, Histogram> routes;
};

struct ServerReading {
  RouteReadings latencies;
  double oldest_request_seconds = 0;
};

// An idle one waits for work, as a server without requests does.
enum class JobState : uint8_t { kBusy, kIdle, kHung };

// Of what the daemon keeps or sends on in the background.
struct FleetReadings {
  uint64_t history_bytes = 0;
  uint64_t history_failures = 0;
  uint64_t spool_bytes = 0;
  bool is_spool_full = false;
  uint64_t shipped_files = 0;
  uint64_t ship_failures = 0;
  uint64_t webhook_failures = 0;
  uint64_t webhook_drops = 0;
  std::vector<std::string> warnings;  // of what is wrong now
};

struct Readings {
  DaemonTotals totals;
  uint64_t refused_agents = 0;
  uint64_t processes = 0;
  uint64_t running_captures = 0;
  uint64_t stored_captures = 0;
  uint64_t stored_bytes = 0;
  uint64_t free_bytes = 0;
  // The jobs that have taken a step, by uid and id.
  std::map<std::pair<uint32_t, std::string>, JobReading> jobs;
  // Likewise those in which the flight recorder has seen requests.
  std::map<std::pair<uint32_t, std::string>, ServerReading> servers{};
  std::map<std::pair<uint32_t, std::string>, JobState> states{};
  FleetReadings fleet{};
};

}  // namespace tracerd::runtime
