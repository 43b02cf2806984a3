#include "daemon/core/daemon.h"

#include <malloc.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/host_name.h"
#include "base/text.h"

namespace tracerd::core {
namespace {

using namespace std::chrono_literals;

// The rings hold far more than the flight recorder's sources write in this time.
constexpr auto kFlightPeriod = 250ms;
constexpr auto kTidyPeriod = 5s;

// Each wake-up costs about as much as a few hundred events, but draining often keeps a busy
// thread's writes within the same few cache-warm chunks.
std::chrono::milliseconds DrainPeriod(uint64_t words_last_time, bool is_awaited) {
  if (words_last_time > abi::kMaxRingWords / 16) return 0ms;
  if (is_awaited) return 1ms;
  return words_last_time > abi::kChunkWords ? 5ms : 10ms;
}

absl::Status NoHistory() {
  return absl::FailedPreconditionError(
      "this daemon keeps no history of jobs. Start tracerd with --flight-recorder.");
}

}  // namespace

Daemon::Daemon(runtime::EventLoop& loop, runtime::Listener& agent_listener,
               capture::CaptureStore store, runtime::Settings settings)
    : loop_(loop),
      settings_(std::move(settings)),
      catalog_(std::move(store), settings_),
      agents_(loop, agent_listener, settings_.limits,
              {.on_attached = [this](agents::TracedProcess& process) { OnAttached(process); },
               .on_applied = [this] { TickSoon(); },
               .on_gone = [this](agents::TracedProcess& process) { OnGone(process); },
               .on_over_quota = [this](uint32_t uid) { captures_.OnOverQuota(uid); },
               .on_refused = [this](const agents::Refusal& refusal) { OnRefused(refusal); },
               .on_relabelled = [this](agents::TracedProcess& process) { OnRelabelled(process); }}),
      captures_(settings_, clock_, agents_, catalog_),
      flight_(settings_, clock_),
      snapshots_(settings_, agents_, flight_, catalog_),
      processes_(agents_, clock_, flight_),
      tidying_(loop.Every(kTidyPeriod, [this] {
        catalog_.Tidy();
        if (captures_.count() == 0) malloc_trim(0);  // what snapshots and downloads left
      })) {
  catalog_.Tidy();
  if (flight_.KeepsHistory()) records_.emplace(settings_);
  if (!settings_.watched.pids.empty()) agents_.Watch(settings_.watched);
  Tick();
}

void Daemon::Reconfigure(runtime::Settings settings) {
  settings_ = std::move(settings);
  catalog_.Tidy();
}

void Daemon::OnAttached(agents::TracedProcess& process) {
  spdlog::debug("process {} attached", process.description().pid);
  clock_.Update();
  captures_.ForEach([&](capture::Capture& each) { each.Offer(process); });
  flight_.OnAttached(process);
  process.step_meter().Observe(process.steps(), agents::StepMeter::Clock::now());
  process.Drain(clock_);
  process.SendScheduleIfStale();
}

void Daemon::OnRelabelled(agents::TracedProcess& process) {
  captures_.ForEach([&](capture::Capture& each) { each.Reconsider(process); });
  process.SendScheduleIfStale();
}

void Daemon::OnGone(agents::TracedProcess& process) {
  spdlog::debug("process {} left", process.description().pid);
  process.Drain(clock_);
  captures_.ForEach([&](capture::Capture& each) { each.OnProcessGone(process); });
  flight_.OnGone(process);
}

void Daemon::OnRefused(const agents::Refusal& refusal) {
  captures_.ForEach([&](capture::Capture& each) { each.OnRefused(refusal); });
}

void Daemon::TickSoon() {
  next_tick_ = loop_.After(0ms, [this] { Tick(); });
}

void Daemon::Tick() {
  clock_.Update();
  agents_.FollowAnnouncements();
  const uint64_t words = DrainProcesses();
  const size_t ended = captures_.Advance();
  if (ended != 0 && captures_.count() == 0) malloc_trim(0);
  snapshots_.SaveJobs(is_shutting_down_ ? flight_.Conclude() : flight_.Advance());
  snapshots_.Advance();
  PassNewsOn();
  const auto now = agents::StepMeter::Clock::now();
  for (agents::TracedProcess* process : agents_.processes()) {
    process->SendScheduleIfStale();
    process->step_meter().Observe(process->steps(), now);
  }
  const bool is_idle = captures_.count() == 0 && snapshots_.is_idle();
  if (is_idle && on_shut_down_) std::exchange(on_shut_down_, nullptr)();

  std::chrono::milliseconds period = flight_.IsActive() ? kFlightPeriod : 1s;
  if (!is_idle || words > abi::kMaxRingWords / 16)
    period = DrainPeriod(words, captures_.IsAwaited());
  next_tick_ = loop_.After(period, [this] { Tick(); });
}

void Daemon::PassNewsOn() {
  if (!records_) return;
  flight::News news = flight_.TakeNews();
  std::ranges::move(snapshots_.TakeReports(), std::back_inserter(news.reports));
  records_->archivist().Add(std::move(news));
}

absl::StatusOr<HistoryView> Daemon::ViewHistory(const runtime::Caller& caller) {
  if (!records_) return NoHistory();
  ASSIGN_OR_RETURN(std::filesystem::path file, records_->archivist().file());
  agents_.CatchUp();
  Tick();
  std::vector<flight::JobName> running = flight_.Preview(caller);
  PassNewsOn();
  return HistoryView{std::move(file), records_->archivist().Flush(), std::move(running)};
}

absl::StatusOr<const history::IncidentFeed*> Daemon::FindIncidentFeed() {
  if (!records_) return NoHistory();
  return &records_->archivist().feed();
}

uint64_t Daemon::DrainProcesses() {
  const std::vector<uint64_t> backed_up = captures_.BackedUp();
  const auto must_wait = [&](const agents::Recording* recording) {
    return std::count(backed_up.begin(), backed_up.end(), recording->window().capture) != 0;
  };
  std::vector<agents::TracedProcess*> ready;
  for (agents::TracedProcess* process : agents_.processes()) {
    const std::vector<agents::Recording*>& recordings = process->recordings();
    if (std::none_of(recordings.begin(), recordings.end(), must_wait)) ready.push_back(process);
  }
  return agents::TracedProcess::DrainAll(ready, clock_);
}

void Daemon::StartCapture(const runtime::Caller& caller, const v1::StartCaptureRequest& request,
                          const Reply<v1::Capture>& reply) {
  agents_.CatchUp();
  captures_.Start(caller, request, reply);
  Tick();
}

void Daemon::StopCapture(const runtime::Caller& caller, const v1::StopCaptureRequest& request,
                         const Reply<v1::StopCaptureResponse>& reply) {
  agents_.CatchUp();
  captures_.Stop(caller, request, reply);
  Tick();
}

void Daemon::TakeSnapshot(const runtime::Caller& caller, const v1::TakeSnapshotRequest& request,
                          const Reply<v1::Capture>& reply) {
  agents_.CatchUp();
  DrainProcesses();
  snapshots_.Take(caller, request, reply);
  TickSoon();
}

absl::StatusOr<v1::Activity> Daemon::GetActivity(const v1::WatchActivityRequest& request) {
  TickSoon();
  return processes_.GetActivity(request);
}

void Daemon::SnapshotRunningJobs(const std::string& reason) {
  agents_.CatchUp();
  DrainProcesses();
  snapshots_.SaveJobs(flight_.SnapshotRunningJobs({"request", reason}));
  TickSoon();
}

v1::GetStatusResponse Daemon::GetStatus(const runtime::Caller& caller) {
  agents_.CatchUp();
  v1::GetStatusResponse response;
  response.set_version(TRACERD_VERSION);
  v1::AgentProtocol& protocol = *response.add_agent_protocols();
  protocol.set_major_version(abi::kAbiVersion.major);
  protocol.set_minor_version(abi::kAbiVersion.minor);
  response.set_pid(getpid());
  response.set_host(HostName());
  response.set_caller(ToValidUtf8(caller.name));
  response.set_is_operator(caller.is_operator());
  response.set_uptime_us((std::chrono::steady_clock::now() - started_) / 1us);
  response.set_processes(
      std::ranges::count_if(agents_.processes(), [&](const agents::TracedProcess* process) {
        return caller.MaySee(process->identity().uid);
      }));
  response.set_has_flight_recorder(settings_.flight.is_on);
  if (settings_.flight.is_on)
    response.set_flight_run_variable(abi::FormatRun(flight::FlightWindow(settings_.flight)));
  catalog_.Describe(caller, response);
  if (records_ && caller.is_operator()) {
    for (const std::string& warning : records_->Read().warnings) response.add_warnings(warning);
  }
  return response;
}

runtime::Readings Daemon::TakeReadings() {
  const v1::GetStatusResponse status = GetStatus({});
  runtime::Readings readings{
      catalog_.totals(),        agents_.refused_attempts(), status.processes(),  captures_.count(),
      status.stored_captures(), status.stored_bytes(),      status.free_bytes(), {}};
  processes_.ReadJobs(readings);
  if (records_) readings.fleet = records_->Read();
  return readings;
}

void Daemon::Shutdown(std::function<void()> done) {
  if (std::exchange(is_shutting_down_, true)) return;
  agents_.CatchUp();
  on_shut_down_ = [this, done = std::move(done)] {
    // What a private daemon leaves is read with the output's directory, which holds these already.
    if (settings_.is_private) catalog_.DeleteCopied();
    flight_.CloseHistory();
    PassNewsOn();
    done();
  };
  captures_.Shutdown();
  Tick();
}

}  // namespace tracerd::core
