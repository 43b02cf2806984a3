// Decides when one job's past is worth saving.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "daemon/flight/flight_log.h"
#include "trace/analysis/death.h"

namespace tracerd::flight {

struct Incident {
  std::string trigger;  // see TraceInfo
  std::string reason;
  int64_t due = 0;  // it is saved by then at the latest
};

class JobTriggers {
 public:
  using Logs = std::list<FlightLog>;

  JobTriggers(const runtime::FlightSettings& settings, bool has_supervisor)
      : settings_(settings), has_supervisor_(has_supervisor) {}

  // Call after the logs have advanced. Returns an incident once it is ready to be saved.
  std::optional<Incident> Check(Logs& logs, int64_t now);
  // The same without waiting, for when the job is over.
  std::optional<Incident> Conclude(Logs& logs, int64_t now);

  // None unless it runs, and has taken a step, served a request or hung.
  std::optional<runtime::JobState> StateOf(const Logs& logs, int64_t now) const;

  // Whether its end has been judged.
  bool HasJudged(const FlightLog& log) const { return judged_.contains(&log); }
  void Forget(const FlightLog& log) { judged_.erase(&log); }
  bool is_waiting() const { return pending_.has_value(); }

 private:
  void CheckDeaths(Logs& logs, int64_t now, bool is_last_chance);
  void CheckFaults(Logs& logs, int64_t now);
  void CheckOutliers(Logs& logs, int64_t now);
  void CheckHang(Logs& logs, int64_t now);
  void CheckRequests(Logs& logs, int64_t now);
  // When it began, if it is long enough to report.
  std::optional<int64_t> FindStall(const Logs& logs, int64_t now);
  bool IsReady(Logs& logs, int64_t now) const;

  const runtime::FlightSettings& settings_;
  bool has_supervisor_;  // `tracectl run`, which asks for the last snapshot itself
  std::optional<Incident> pending_;

  std::set<const FlightLog*> judged_;
  int64_t deaths_ignored_until_ = 0;
  int64_t helpers_ignored_until_ = 0;
  int64_t faults_ignored_until_ = 0;

  int64_t worst_outlier_ = 0;
  int64_t outliers_ignored_until_ = 0;
  int64_t outlier_pause_ = 0;

  int64_t reported_stall_ = 0;  // when it began
  int64_t hang_noticed_ = 0;
  int64_t hang_patience_ = 0;
  int64_t requests_ignored_until_ = 0;
};

analysis::LastState LastStateOf(const FlightLog& log, const JobTriggers::Logs& logs);

}  // namespace tracerd::flight
