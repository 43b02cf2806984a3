#include "daemon/flight/flight_recorder.h"

#include <spdlog/spdlog.h>

#include "base/host_name.h"
#include "base/text.h"
#include "daemon/capture/ownership.h"
#include "daemon/capture/selector.h"
#include "probes/nvml/nvml_sampler.h"
#include "proto/clock.h"
#include "trace/model/source_names.h"

namespace tracerd::flight {
namespace {

constexpr int64_t kSecond = 1'000'000'000;
// An ended job can still be saved for this long, and a job that restarts at once is the same one.
constexpr int64_t kAfterlife = 60 * kSecond;
constexpr size_t kMaxDeadProcesses = 32;  // of a job
constexpr size_t kMaxDeadJobs = 32;       // of a user
// Over all of a user's jobs: a burst of so many triggered snapshots, and then one in each period.
constexpr int64_t kSnapshotBurst = 20;
constexpr int64_t kSnapshotPeriod = 120 * kSecond;

bool IsReplaced(const FlightLog& dead, const JobTriggers::Logs& logs) {
  return std::ranges::any_of(logs, [&](const FlightLog& log) {
    return log.attached() > dead.process().end && log.process().rank == dead.process().rank &&
           !LastStateOf(log, logs).is_child;
  });
}

}  // namespace

int64_t FlightRecorder::Now() const {
  return abi::ReadClockNs(CLOCK_MONOTONIC) + epoch_offset_.value_or(0);
}

// A process goes with the one that started it, and ranks without a job with their siblings.
std::string FlightRecorder::KeyOf(const agents::ProcessIdentity& process) const {
  if (settings_.is_private) return "";
  const model::Process& who = process.description;
  // Anyone can give their process another user's job id.
  const std::string user = std::to_string(process.uid);
  if (!who.job.empty()) return user + " job " + who.job;
  for (const auto& [key, job] : jobs_) {
    for (const FlightLog& log : job.logs) {
      if (log.live() != nullptr && log.identity().uid == process.uid &&
          process.DescendsFrom(log.process().pid))
        return key;
    }
  }
  return user + " under " + std::to_string(who.rank ? who.parent_pid : who.pid);
}

FlightLog& FlightRecorder::Follow(agents::TracedProcess& process) {
  FlightLog*& log = live_[&process];
  if (log != nullptr) return *log;
  // The offset stays the same while any job runs, so that all logs are on one time line.
  if (jobs_.empty()) epoch_offset_ = clock_.epoch_offset();
  Job& job = jobs_.try_emplace(KeyOf(process.identity()), settings_.flight, settings_.is_private)
                 .first->second;
  job.uid = process.identity().uid;
  const model::Process& who = process.description();
  if (job.id.empty()) job.id = who.job.empty() ? "pid " + std::to_string(who.pid) : who.job;
  job.last_seen = Now();
  log = &job.logs.emplace_back(process, settings_.flight, clock_, epoch_offset_.value_or(0), Now());
  job.chronicle.OnAttached(*log);
  return *log;
}

void FlightRecorder::OnAttached(agents::TracedProcess& process) {
  if (settings_.flight.is_on) Follow(process);
}

void FlightRecorder::OnGone(const agents::TracedProcess& process) {
  if (const auto entry = live_.extract(&process)) entry.mapped()->Detach(Now());
}

// A rank stays until its job ends or restarts it: the others may hang for want of it.
void FlightRecorder::ForgetTheDead(Job& job, int64_t now) {
  const auto is_dead = [](const FlightLog& log) { return log.live() == nullptr; };
  size_t dead = std::ranges::count_if(job.logs, is_dead);
  if (dead != job.logs.size()) job.last_seen = now;
  if (job.triggers.is_waiting() && dead < 2 * kMaxDeadProcesses) return;
  for (const bool spares_ranks : {true, false}) {
    job.logs.remove_if([&](const FlightLog& log) {
      if (!is_dead(log) || (settings_.flight.is_on && !job.triggers.HasJudged(log))) return false;
      if (KeepsHistory() && job.chronicle.Awaits(log, job.logs)) return false;
      const bool is_spared = spares_ranks && log.vitals().has_stepped();
      const bool is_old =
          spares_ranks && now - log.process().end > kAfterlife && !settings_.is_private;
      if (!IsReplaced(log, job.logs) && (is_spared || (!is_old && dead <= kMaxDeadProcesses)))
        return false;
      job.triggers.Forget(log);
      job.chronicle.Forget(log);
      --dead;
      return true;
    });
  }
}

std::vector<Snapshot> FlightRecorder::Advance() {
  const int64_t now = Now();
  if (!settings_.flight.is_on && now > watched_until_ && !jobs_.empty()) {
    jobs_.clear();
    live_.clear();
  }
  std::vector<Snapshot> snapshots;
  for (auto& [key, job] : jobs_) {
    for (FlightLog& log : job.logs) {
      log.Advance(now);
      job.latencies.Add(log.vitals().server().TakeReadings());
    }
    if (settings_.flight.is_on) SaveIfAllowed(job, job.triggers.Check(job.logs, now), snapshots);
    if (KeepsHistory()) AddToHistory(job, job.chronicle.FindDue(job.logs, now));
    ForgetTheDead(job, now);
  }
  if (!settings_.is_private) ForgetEndedJobs(now);
  return snapshots;
}

void FlightRecorder::ForgetEndedJobs(int64_t now) {
  std::vector<decltype(jobs_)::iterator> ended;
  for (auto entry = jobs_.begin(); entry != jobs_.end(); ++entry) {
    if (entry->second.last_seen != now) ended.push_back(entry);
  }
  std::ranges::sort(ended, std::greater(), [](auto entry) { return entry->second.last_seen; });
  std::map<uint32_t, size_t> kept;  // by user
  for (const auto entry : ended) {
    const Job& job = entry->second;
    const auto is_settled = [&](const FlightLog& log) {
      return job.triggers.HasJudged(log) && !job.chronicle.Awaits(log, job.logs);
    };
    const bool is_due = ++kept[job.uid] > kMaxDeadJobs || now - job.last_seen > kAfterlife;
    if (is_due && !job.triggers.is_waiting() && std::ranges::all_of(job.logs, is_settled))
      jobs_.erase(entry);
  }
}

std::vector<Snapshot> FlightRecorder::Conclude() {
  std::vector<Snapshot> snapshots;
  if (!settings_.flight.is_on) return snapshots;
  for (auto& [key, job] : jobs_)
    SaveIfAllowed(job, job.triggers.Conclude(job.logs, Now()), snapshots);
  return snapshots;
}

std::vector<digest::Subject> FlightRecorder::AddChapter(Job& job, int64_t until) {
  if (job.chronicle.SubjectsOf(job.logs, until, Now()).empty()) return {};
  std::vector<FlightLog*> logs;
  for (FlightLog& log : job.logs) logs.push_back(&log);
  Chapter& chapter = news_.chapters.emplace_back();
  chapter.snapshot = Freeze(logs, {});
  chapter.job = job.chronicle.Name();
  // Freezing has brought the vitals up to date.
  return chapter.subjects = job.chronicle.SubjectsOf(job.logs, until, Now());
}

void FlightRecorder::AddToHistory(Job& job, std::optional<int64_t> until) {
  if (until) job.chronicle.MarkDigested(job.logs, AddChapter(job, *until));
  if (std::optional<JobEnd> end = job.chronicle.TakeEnd(job.logs, job.triggers))
    news_.ends.push_back(*std::move(end));
}

std::vector<JobName> FlightRecorder::Preview(const runtime::Caller& caller) {
  std::vector<JobName> running;
  for (auto& [key, job] : jobs_) {
    if (!KeepsHistory() || !caller.MaySee(job.uid)) continue;
    if (job.chronicle.MayPreview(job.logs, Now())) AddChapter(job, Now());
    if (job.chronicle.is_named() && std::ranges::any_of(job.logs, &FlightLog::live))
      running.push_back(job.chronicle.Name());
  }
  return running;
}

void FlightRecorder::CloseHistory() {
  for (auto& [key, job] : jobs_) {
    if (KeepsHistory()) AddToHistory(job, Now());
  }
}

std::vector<Snapshot> FlightRecorder::SnapshotRunningJobs(const Incident& incident) {
  std::vector<Snapshot> snapshots;
  for (auto& [key, job] : jobs_) {
    if (settings_.flight.is_on && std::ranges::any_of(job.logs, &FlightLog::live))
      SaveIfAllowed(job, incident, snapshots);
  }
  return snapshots;
}

void FlightRecorder::SaveIfAllowed(Job& job, const std::optional<Incident>& incident,
                                   std::vector<Snapshot>& snapshots) {
  if (!incident) return;
  const int64_t now = Now();
  // Slow steps may use only half, and so cannot crowd a death out.
  const int64_t burst = incident->trigger == "slow" ? kSnapshotBurst / 2 : kSnapshotBurst;
  const uint32_t uid = job.logs.empty() ? geteuid() : job.logs.front().identity().uid;
  int64_t& paid_until = snapshots_paid_until_[uid];
  if (paid_until - now >= burst * kSnapshotPeriod) {
    if (KeepsHistory() && incident->trigger != "slow")
      news_.reports.push_back({job.chronicle.Name(), now, incident->trigger, incident->reason});
    return spdlog::warn("too many snapshots lately, so none is saved of this: {}",
                        ForTerminal(incident->reason));
  }
  paid_until = std::max(paid_until, now) + kSnapshotPeriod;
  std::vector<FlightLog*> logs;
  for (FlightLog& log : job.logs) logs.push_back(&log);
  snapshots.push_back(Freeze(logs, *incident));
  if (KeepsHistory()) snapshots.back().job = job.chronicle.Name();
  snapshots.back().owner = runtime::OwnerOfProcessesOf(uid);
}

Snapshot FlightRecorder::Freeze(std::span<FlightLog* const> logs, const Incident& incident) {
  Snapshot snapshot;
  snapshot.info.host = HostName();
  snapshot.info.sources = model::SourceNames(settings_.flight.sources);
  snapshot.info.start = snapshot.info.end = Now();
  snapshot.info.trigger = incident.trigger;
  snapshot.info.end_reason = incident.reason;
  snapshot.epoch_offset = epoch_offset_.value_or(0);
  snapshot.clock_step = clock_.epoch_offset() - epoch_offset_.value_or(clock_.epoch_offset());
  for (FlightLog* log : logs) {
    log->CatchUp(snapshot.info.end);
    snapshot.processes.push_back(log->process());
    snapshot.histories.push_back(log->history());
  }
  return snapshot;
}

absl::StatusOr<Snapshot> FlightRecorder::TakeSnapshot(const v1::TakeSnapshotRequest& request) {
  if (!settings_.flight.is_on) {
    return absl::FailedPreconditionError(
        "the flight recorder is off. Start the daemon with --flight-recorder, or the job with "
        "`tracectl run --flight-recorder`.");
  }
  Incident incident{"request",
                    request.exits().empty() ? "a snapshot was asked for" : "its command exited"};
  std::vector<FlightLog*> logs;
  std::optional<JobName> concluded;
  for (auto& [key, job] : jobs_) {
    const size_t before = logs.size();
    for (FlightLog& log : job.logs) {
      if (!capture::Matches(request.selector(), 0, log.identity())) continue;
      logs.push_back(&log);
      if (log.live() == nullptr) log.PollExit();
    }
    if (request.exits().empty() || logs.size() == before) continue;
    for (const v1::ProcessExit& exit : request.exits()) {
      // After an exec there are several with that pid, and the last one exited.
      const auto last = std::find_if(logs.rbegin(), logs.rend(), [&](const FlightLog* log) {
        return log->process().pid == exit.pid();
      });
      if (last != logs.rend() && (*last)->live() == nullptr) (*last)->SetExit(exit);
    }
    if (const std::optional<Incident> found = job.triggers.Conclude(job.logs, Now())) {
      incident = *found;
      if (KeepsHistory()) concluded = job.chronicle.Name();
    }
  }
  if (logs.empty() && request.exits().empty()) {
    std::vector<const agents::TracedProcess*> attached;
    attached.reserve(live_.size());
    for (const auto& [process, log] : live_) attached.push_back(process);
    return capture::ExplainNoMatch(request.selector(), attached);
  }
  Snapshot snapshot = Freeze(logs, incident);
  snapshot.owner = capture::OwnerOf(request.selector());
  snapshot.key = request.key();
  snapshot.job = std::move(concluded);
  return snapshot;
}

void FlightRecorder::Describe(agents::TracedProcess& process, int64_t watch_for,
                              v1::ProcessActivity& out) {
  FlightLog& log = Follow(process);
  const int64_t now = Now();
  watched_until_ = std::max(watched_until_, now + watch_for);
  log.CatchUp(now);
  log.vitals().Describe(now, out);
  if (const std::optional<double> busy = probes::nvml::UtilizationFor(process.sample_target().pid))
    out.set_gpu_percent(*busy);
}

void FlightRecorder::ReadJobs(runtime::Readings& readings) const {
  if (!settings_.flight.is_on) return;
  const int64_t now = Now();
  for (const auto& [key, job] : jobs_) {
    int64_t oldest = now;
    for (const FlightLog& log : job.logs) {
      if (log.live() != nullptr)
        oldest = std::min(oldest, log.vitals().server().OldestOpen().value_or(now));
    }
    if (const std::optional<runtime::JobState> state = job.triggers.StateOf(job.logs, now))
      readings.states[{job.uid, job.id}] = *state;
    if (job.latencies.routes.empty() && oldest == now) continue;
    readings.servers[{job.uid, job.id}] = {job.latencies, static_cast<double>(now - oldest) / 1e9};
  }
}

}  // namespace tracerd::flight
