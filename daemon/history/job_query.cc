#include "daemon/history/job_query.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/numbers.h>

#include "base/host_name.h"
#include "ranking/ranking.h"

namespace tracerd::history {
namespace {

constexpr int64_t kMinuteUs = 60'000'000;
constexpr const char* kIncidents =
    "SELECT job, incidents.id, time_us, name, user, uid, trigger, reason, headline, snapshot "
    "FROM incidents JOIN jobs ON jobs.id = job ";

// After the row's job.
v1::Incident ReadIncident(Row& row) {
  v1::Incident incident;
  incident.set_host(HostName());
  incident.set_id(row.Integer());
  incident.set_time_us(row.Integer());
  incident.set_job(row.Text());
  incident.set_user(row.Text());
  incident.set_uid(static_cast<uint32_t>(row.Integer()));
  incident.set_trigger(row.Text());
  incident.set_reason(row.Text());
  incident.set_headline(row.Text());
  incident.set_snapshot(row.Text());
  return incident;
}

// Adds one job's rows up. Its digests must come in order.
class JobTally {
 public:
  JobTally(Row& row, bool keeps_course) : keeps_course_(keeps_course) {
    job_.set_uid(static_cast<uint32_t>(row.Integer()));
    job_.set_job(row.Text());
    job_.set_run(row.Text());
    job_.set_user(row.Text());
    job_.set_command(row.Text());
  }

  const v1::Job& job() const { return job_; }
  bool is_empty() const { return job_.start_us() == 0; }

  void AddDigest(Row& row) {
    const int64_t start = row.Integer();
    const int64_t rank = row.Integer();
    const int64_t wall = row.Integer();
    const auto steps = static_cast<uint64_t>(row.Integer());
    const int64_t work = row.Integer();
    for (v1::Totals* totals : {&ranks_[rank], &MinuteAt(start)}) {
      totals->set_wall_us(totals->wall_us() + wall);
      totals->set_work_us(totals->work_us() + work);
      totals->set_steps(totals->steps() + steps);
    }
    if (job_.periods().empty() || job_.periods().rbegin()->end_us() < start)
      job_.add_periods()->set_start_us(start);
    v1::Period& last = *job_.mutable_periods()->rbegin();
    last.set_end_us(std::max(last.end_us(), start + wall));
    Cover(start, start + wall);
  }

  void AddLoss(Row& row) {
    const int64_t start = row.Integer();
    const int64_t rank = row.Integer();
    const int64_t time = row.Integer();
    const std::string cause = row.Text();
    for (v1::Totals* totals : {&ranks_[rank], &MinuteAt(start)})
      ranking::AddLoss(cause, time, *totals);
    const std::string file = row.Text();
    const auto number = static_cast<uint32_t>(row.Integer());
    if (file.empty()) return;
    v1::Loss& line = lines_[{cause, file, number}];
    if (line.cause().empty()) {
      line.set_cause(cause);
      line.set_file(file);
      line.set_line(number);
      line.set_function(row.Text());
    }
    line.set_time_us(line.time_us() + time);
  }

  void AddIncident(Row& row) {
    const v1::Incident incident = ReadIncident(row);
    job_.set_incident_count(job_.incident_count() + 1);
    if (keeps_course_) *job_.add_incidents() = incident;
    // It is noted a moment after a death, which does not make the job longer.
    if (job_.periods().empty()) Cover(incident.time_us(), incident.time_us());
  }

  // An end that the job has outlived was that of an earlier attempt.
  void AddEnd(Row& row) {
    const int64_t time = row.Integer();
    if (is_empty() || (!job_.periods().empty() && time < job_.end_us())) return;
    job_.set_ending(row.Text());
    Cover(time, time);
  }

  v1::Job Finish(bool runs) {
    for (auto& [rank, totals] : ranks_) {
      v1::RankTotals& out = *job_.add_ranks();
      out.set_host(HostName());
      if (rank != kNoRank) out.set_rank(static_cast<int32_t>(rank));
      *out.mutable_totals() = std::move(totals);
    }
    for (auto& [key, line] : lines_) *job_.add_lines() = std::move(line);
    for (auto& [minute, totals] : minutes_) {
      if (!keeps_course_) break;
      v1::Period& period = *job_.add_course();
      period.set_start_us(minute * kMinuteUs);
      period.set_end_us((minute + 1) * kMinuteUs);
      *period.mutable_totals() = std::move(totals);
    }
    if (runs) {
      job_.clear_end_us();
      job_.clear_ending();
    }
    return std::move(job_);
  }

 private:
  v1::Totals& MinuteAt(int64_t time) { return minutes_[keeps_course_ ? time / kMinuteUs : 0]; }

  void Cover(int64_t start, int64_t end) {
    job_.set_start_us(is_empty() ? start : std::min(job_.start_us(), start));
    job_.set_end_us(std::max(job_.end_us(), end));
  }

  bool keeps_course_;
  v1::Job job_;
  std::map<int64_t, v1::Totals> ranks_;
  std::map<int64_t, v1::Totals> minutes_;
  absl::flat_hash_map<std::tuple<std::string, std::string, uint32_t>, v1::Loss> lines_;
};

absl::Status ReadTallies(Connection& history, const JobFilter& filter, int64_t from_us,
                         std::map<int64_t, JobTally>& tallies) {
  RETURN_IF_ERROR(
      history.Run("SELECT id, uid, name, run, user, command FROM jobs WHERE last_us >= ?",
                  {from_us}, [&](Row& row) {
                    const int64_t id = row.Integer();
                    JobTally tally(row, !filter.job.empty());
                    if (filter.Takes(tally.job().uid(), tally.job().job()))
                      tallies.emplace(id, std::move(tally));
                  }));
  const auto add = [&](const std::string& select, void (JobTally::*add_row)(Row&)) {
    return history.Run(select + " WHERE time_us >= ? ORDER BY time_us", {from_us}, [&](Row& row) {
      if (const auto tally = tallies.find(row.Integer()); tally != tallies.end())
        (tally->second.*add_row)(row);
    });
  };
  RETURN_IF_ERROR(
      add("SELECT job, time_us, rank, wall_us, steps, work_us FROM digests", &JobTally::AddDigest));
  RETURN_IF_ERROR(add("SELECT job, time_us, rank, lost_us, cause, file, line, function FROM losses",
                      &JobTally::AddLoss));
  RETURN_IF_ERROR(add(kIncidents, &JobTally::AddIncident));
  return add("SELECT job, time_us, ending FROM ends", &JobTally::AddEnd);
}

}  // namespace

absl::StatusOr<JobFilter> JobFilter::Of(const v1::Selector& selector) {
  if (!selector.pids().empty() || !selector.ranks().empty() || selector.run() ||
      !selector.cgroup().empty())
    return absl::InvalidArgumentError("this call selects by job and by user. Leave the rest out.");
  JobFilter filter{std::nullopt, selector.job()};
  if (uint32_t uid = 0; absl::SimpleAtoi(selector.user(), &uid)) filter.uid = uid;
  return filter;
}

bool JobFilter::Takes(uint32_t its_uid, const std::string& its_job) const {
  // On Kubernetes, an id also goes without its namespace.
  return uid.value_or(its_uid) == its_uid &&
         (job.empty() || job == its_job || its_job.ends_with('/' + job));
}

absl::StatusOr<std::vector<v1::Job>> ReadJobs(Connection& history, const JobFilter& filter,
                                              int64_t from_us,
                                              std::span<const flight::JobName> running) {
  std::map<int64_t, JobTally> tallies;
  RETURN_IF_ERROR(history.Read(
      [&] { return ReadTallies(history, filter, from_us / kMinuteUs * kMinuteUs, tallies); }));
  std::vector<v1::Job> jobs;
  for (auto& [id, tally] : tallies) {
    const auto is_it = [&job = tally.job()](const flight::JobName& name) {
      return name.uid == job.uid() && name.id == job.job() && name.run == job.run();
    };
    if (!tally.is_empty()) jobs.push_back(tally.Finish(std::ranges::any_of(running, is_it)));
  }
  return ranking::Rank(std::move(jobs));
}

absl::StatusOr<std::vector<v1::Incident>> ReadLastIncidents(Connection& history, int64_t count) {
  std::vector<v1::Incident> incidents;
  RETURN_IF_ERROR(history.Run(std::string(kIncidents) + "ORDER BY incidents.id DESC LIMIT ?",
                              {count}, [&](Row& row) {
                                row.Integer();
                                incidents.push_back(ReadIncident(row));
                              }));
  std::ranges::reverse(incidents);
  return incidents;
}

}  // namespace tracerd::history
