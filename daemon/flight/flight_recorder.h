// Keeps a log of every attached process, grouped by job, and makes snapshots of them.
//
// While it is off, `tracectl top` can still have it follow the processes, without keeping anything.
#pragma once

#include <map>
#include <span>

#include "daemon/flight/chronicle.h"
#include "daemon/flight/snapshot.h"
#include "daemon/flight/triggers.h"
#include "proto/tracerd.pb.h"

namespace tracerd::flight {

// An incident, with the id of its snapshot unless none could be saved.
struct Report {
  JobName job;
  int64_t time = 0;
  std::string trigger;
  std::string reason;
  std::string snapshot{};
  std::filesystem::path trace{};
};

// What has happened that the history keeps.
struct News {
  std::vector<Chapter> chapters;
  std::vector<JobEnd> ends;
  std::vector<Report> reports;
};

class FlightRecorder {
 public:
  // `settings` must outlive it.
  FlightRecorder(const runtime::Settings& settings, decode::HostClock& clock)
      : settings_(settings), clock_(clock) {}

  bool IsActive() const { return settings_.flight.is_on || !jobs_.empty(); }

  void OnAttached(agents::TracedProcess& process);
  // Call after its last drain.
  void OnGone(const agents::TracedProcess& process);
  // Call after each drain. Returns what the triggers want saved.
  std::vector<Snapshot> Advance();
  // What they are still waiting to save.
  std::vector<Snapshot> Conclude();
  // One of each job that still has a live process.
  std::vector<Snapshot> SnapshotRunningJobs(const Incident& incident);

  absl::StatusOr<Snapshot> TakeSnapshot(const v1::TakeSnapshotRequest& request);
  // Follows the process for a while, if it does not already.
  void Describe(agents::TracedProcess& process, int64_t watch_for, v1::ProcessActivity& out);
  void ReadJobs(runtime::Readings& readings) const;

  bool KeepsHistory() const { return settings_.flight.is_on && !settings_.is_private; }
  // What has gathered since the last call.
  News TakeNews() { return std::exchange(news_, {}); }
  // Adds the running minute of the caller's jobs to the news, and returns those that still run.
  std::vector<JobName> Preview(const runtime::Caller& caller);
  // Adds all that is left to the news, for a daemon that ends.
  void CloseHistory();

 private:
  struct Job {
    Job(const runtime::FlightSettings& settings, bool has_supervisor)
        : triggers(settings, has_supervisor) {}

    JobTriggers::Logs logs;
    JobTriggers triggers;
    Chronicle chronicle;
    runtime::RouteReadings latencies;  // of its dead processes too
    std::string id;
    uint32_t uid = 0;
    int64_t last_seen = 0;
  };

  int64_t Now() const;
  std::string KeyOf(const agents::ProcessIdentity& process) const;
  FlightLog& Follow(agents::TracedProcess& process);
  void ForgetEndedJobs(int64_t now);
  void ForgetTheDead(Job& job, int64_t now);
  Snapshot Freeze(std::span<FlightLog* const> logs, const Incident& incident);
  // Returns the subjects.
  std::vector<digest::Subject> AddChapter(Job& job, int64_t until);
  void AddToHistory(Job& job, std::optional<int64_t> until);
  void SaveIfAllowed(Job& job, const std::optional<Incident>& incident,
                     std::vector<Snapshot>& snapshots);

  const runtime::Settings& settings_;
  decode::HostClock& clock_;
  std::optional<int64_t> epoch_offset_;
  std::map<std::string, Job> jobs_;
  std::map<const agents::TracedProcess*, FlightLog*> live_;
  News news_;
  int64_t watched_until_ = 0;
  std::map<uint32_t, int64_t> snapshots_paid_until_;  // by uid
};

}  // namespace tracerd::flight
