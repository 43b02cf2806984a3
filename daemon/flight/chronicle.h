// Decides when one job's recent past goes to the history: after each minute, and when a process
// that counts has ended. A process counts once it takes steps or serves requests.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "daemon/flight/snapshot.h"
#include "daemon/flight/triggers.h"
#include "trace/digest/digest.h"

namespace tracerd::flight {

// What is yet to be digested of a job. A later chapter may cover the same start again, for longer.
struct Chapter {
  JobName job;
  Snapshot snapshot;
  std::vector<digest::Subject> subjects;
};

struct JobEnd {
  JobName job;
  int64_t time = 0;
  std::string ending;
};

class Chronicle {
 public:
  using Logs = JobTriggers::Logs;

  void OnAttached(const FlightLog& log);
  void Forget(const FlightLog& log) { digested_.erase(&log); }
  // It does not change once it has been asked for.
  const JobName& Name();

  // Until when the job should now be digested, if it should.
  std::optional<int64_t> FindDue(const Logs& logs, int64_t now);
  // One for each log that has something before `until`. Their indexes are those of `logs`.
  std::vector<digest::Subject> SubjectsOf(const Logs& logs, int64_t until, int64_t now) const;
  void MarkDigested(const Logs& logs, std::span<const digest::Subject> subjects);
  // A look at the running minute is worth taking only so often, unless a process has just gone.
  bool MayPreview(const Logs& logs, int64_t now);
  // Whether it has gone, and must be kept until it has been digested.
  bool Awaits(const FlightLog& log, const Logs& logs) const;
  // Once each time that the last process has gone, if anything is known of the job.
  std::optional<JobEnd> TakeEnd(const Logs& logs, const JobTriggers& triggers);

  bool is_named() const { return is_named_; }

 private:
  JobName name_;
  int64_t lowest_pid_ = 0;
  bool is_named_ = false;
  bool has_ended_ = false;
  std::map<const FlightLog*, int64_t> digested_;  // until when
  int64_t last_cut_ = 0;
  int64_t last_preview_ = 0;
};

}  // namespace tracerd::flight
