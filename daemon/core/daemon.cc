#include "daemon/core/daemon.h"

#include <malloc.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/text.h"
#include "daemon/capture/retention.h"
#include "proto/clock.h"

namespace tracerd::core {
namespace {

using namespace std::chrono_literals;

// The rings hold far more than the flight recorder's sources write in this time.
constexpr auto kFlightPeriod = 250ms;
constexpr auto kTidyPeriod = 5s;
constexpr uint64_t kSharesOfReserve = 4;
constexpr uint64_t kMetadataBytes = uint64_t{64} << 10;  // of a snapshot, roughly

// Each wake-up costs about as much as a few hundred events, but draining often keeps a busy
// thread's writes within the same few cache-warm chunks.
std::chrono::milliseconds DrainPeriod(uint64_t words_last_time, bool is_awaited) {
  if (words_last_time > abi::kMaxRingWords / 16) return 0ms;
  if (is_awaited) return 1ms;
  return words_last_time > abi::kChunkWords ? 5ms : 10ms;
}

}  // namespace

Daemon::Daemon(runtime::EventLoop& loop, runtime::Listener& agent_listener,
               capture::CaptureStore store, runtime::Settings settings)
    : loop_(loop),
      store_(std::move(store)),
      settings_(std::move(settings)),
      agents_(loop, agent_listener, settings_.limits,
              {.on_attached = [this](agents::TracedProcess& process) { OnAttached(process); },
               .on_applied = [this] { TickSoon(); },
               .on_gone = [this](agents::TracedProcess& process) { OnGone(process); },
               .on_over_quota = [this](uint32_t uid) { OnOverQuota(uid); },
               .on_refused = [this](const agents::Refusal& refusal) { OnRefused(refusal); },
               .on_relabelled = [this](agents::TracedProcess& process) { OnRelabelled(process); }}),
      flight_(settings_, clock_),
      tidying_(loop.Every(kTidyPeriod, [this] {
        Tidy();
        if (active_.empty()) malloc_trim(0);  // what snapshots and downloads left
      })) {
  Tidy();
  Tick();
}

void Daemon::Reconfigure(runtime::Settings settings) {
  settings_ = std::move(settings);
  Tidy();
}

void Daemon::Tidy() {
  totals_.expired +=
      capture::ApplyRetention(store_, settings_.limits, abi::ReadClockNs(CLOCK_REALTIME) / 1000);
  for (Active& active : active_) active.stored_bytes = store_.BytesOf(active.capture->owner());
  std::erase_if(never_stopped_, [&](const std::string& id) {
    return !store_.captures().contains(id) && FindActive(id) == nullptr;
  });
}

void Daemon::Store(const v1::Capture& capture) {
  store_.Add(capture);
  totals_.events += capture.events();
  totals_.lost += capture.lost();
  ++(capture.trigger().empty() ? totals_.captures : totals_.snapshots[capture.trigger()]);
  Tidy();
}

void Daemon::OnAttached(agents::TracedProcess& process) {
  spdlog::debug("process {} attached", process.description().pid);
  clock_.Update();
  for (Active& active : active_) active.capture->Offer(process);
  flight_.OnAttached(process);
  process.step_meter().Observe(process.steps(), agents::StepMeter::Clock::now());
  process.Drain(clock_);
  process.SendScheduleIfStale();
}

void Daemon::OnRelabelled(agents::TracedProcess& process) {
  for (Active& active : active_) active.capture->Reconsider(process);
  process.SendScheduleIfStale();
}

void Daemon::OnGone(agents::TracedProcess& process) {
  spdlog::debug("process {} left", process.description().pid);
  process.Drain(clock_);
  for (Active& active : active_) active.capture->OnProcessGone(process);
  flight_.OnGone(process);
}

void Daemon::OnOverQuota(uint32_t uid) {
  for (Active& active : active_) {
    if (active.capture->owner().value_or(uid) != uid) continue;
    active.capture->WarnOnce(fmt::format(
        "processes of uid {} may be missing, as it has more than the daemon's user-processes of {}",
        uid, settings_.limits.user_processes));
  }
}

void Daemon::OnRefused(const agents::Refusal& refusal) {
  for (Active& active : active_) active.capture->OnRefused(refusal);
}

void Daemon::WarnOfRefused(
    flight::Snapshot& snapshot,
    const std::function<bool(const agents::ProcessIdentity&)>& belongs) const {
  for (const agents::Refusal* refusal : agents_.refusals().OfLastMinute()) {
    if (!belongs(refusal->identity)) continue;
    if (const auto warning = agents::NewWarning(*refusal, snapshot.info.warnings))
      snapshot.info.warnings.push_back(*warning);
  }
}

void Daemon::TickSoon() {
  next_tick_ = loop_.After(0ms, [this] { Tick(); });
}

void Daemon::Tick() {
  clock_.Update();
  agents_.FollowAnnouncements();
  const uint64_t words = DrainProcesses();
  const size_t ended = active_.remove_if([this](Active& active) { return Advance(active); });
  if (ended != 0 && active_.empty()) malloc_trim(0);
  for (flight::Snapshot& snapshot : is_shutting_down_ ? flight_.Conclude() : flight_.Advance())
    SaveJob(std::move(snapshot));
  saving_.remove_if([this](SavingSnapshot& snapshot) { return Advance(snapshot); });
  const auto now = agents::StepMeter::Clock::now();
  for (agents::TracedProcess* process : agents_.processes()) {
    process->SendScheduleIfStale();
    process->step_meter().Observe(process->steps(), now);
  }
  if (active_.empty() && saving_.empty() && on_shut_down_) std::exchange(on_shut_down_, nullptr)();

  const bool is_awaited = std::ranges::any_of(active_, [](const Active& active) {
    return !active.on_started.empty() ||
           active.capture->phase() > capture::Capture::Phase::kRunning;
  });
  std::chrono::milliseconds period = flight_.IsActive() ? kFlightPeriod : 1s;
  if (!active_.empty() || !saving_.empty() || words > abi::kMaxRingWords / 16)
    period = DrainPeriod(words, is_awaited);
  next_tick_ = loop_.After(period, [this] { Tick(); });
}

uint64_t Daemon::DrainProcesses() {
  std::vector<uint64_t> backed_up;
  for (const Active& active : active_) {
    if (active.capture->IsBackedUp()) backed_up.push_back(active.capture->token());
  }
  const auto must_wait = [&](const agents::Recording* recording) {
    return std::count(backed_up.begin(), backed_up.end(), recording->window().capture) != 0;
  };
  uint64_t words = 0;
  for (agents::TracedProcess* process : agents_.processes()) {
    const std::vector<agents::Recording*>& recordings = process->recordings();
    if (std::none_of(recordings.begin(), recordings.end(), must_wait))
      words += process->Drain(clock_);
  }
  return words;
}

uint64_t Daemon::RunningBytesOf(const runtime::Owner& owner) const {
  uint64_t bytes = 0;
  for (const Active& active : active_)
    bytes += active.capture->owner() == owner ? active.capture->bytes() : 0;
  return bytes;
}

bool Daemon::Advance(Active& active) {
  capture::Capture& capture = *active.capture;
  if (capture.BeginIfDue()) {
    for (agents::TracedProcess* process : agents_.processes()) capture.Offer(*process);
    for (const agents::Refusal* refusal : agents_.refusals().OfRunningProcesses())
      capture.OnRefused(*refusal);
  }
  // Each may use all that was left when it began, but not several together.
  if (const uint64_t quota = settings_.limits.user_bytes;
      quota != 0 && capture.owner() &&
      active.stored_bytes + RunningBytesOf(capture.owner()) > quota) {
    capture.Stop("its user reached the daemon's user-disk of " + FormatBytes(quota));
  }
  capture.Advance();
  if (!active.on_started.empty() && capture.HasStarted()) {
    v1::Capture started = capture.Describe();
    if (capture.request().selector().run()) started.set_run_variable(capture.RunVariable());
    for (const Reply<v1::Capture>& reply : std::exchange(active.on_started, {})) reply(started);
  }
  if (capture.phase() != capture::Capture::Phase::kDone) return false;
  const v1::Capture finished = capture.Describe();
  spdlog::info("capture {} ended because {}: {}, {} lost, {}", finished.id(), finished.end_reason(),
               Plural(finished.events(), "event"), FormatCount(finished.lost()),
               FormatBytes(finished.bytes()));
  Store(finished);
  for (const auto& callback : active.on_finished) callback(finished);
  return true;
}

void Daemon::Shutdown(std::function<void()> done) {
  if (std::exchange(is_shutting_down_, true)) return;
  agents_.CatchUp();
  on_shut_down_ = [this, done = std::move(done)] {
    // What a private daemon leaves is read with the output's directory, which holds these already.
    for (const auto& [id, capture] : std::map(store_.captures())) {
      if (settings_.is_private && !capture.copy_path().empty())
        store_.Delete(capture).IgnoreError();
    }
    done();
  };
  for (Active& active : active_) active.capture->Stop("the daemon shut down");
  Tick();
}

void Daemon::SnapshotRunningJobs(const std::string& reason) {
  agents_.CatchUp();
  DrainProcesses();
  for (flight::Snapshot& snapshot : flight_.SnapshotRunningJobs({"request", reason}))
    SaveJob(std::move(snapshot));
  TickSoon();
}

void Daemon::SaveJob(flight::Snapshot snapshot) {
  const std::string job = capture::CommonJob(snapshot.processes);
  WarnOfRefused(snapshot, [&](const agents::ProcessIdentity& process) {
    return runtime::OwnerOfProcessesOf(process.uid) == snapshot.owner &&
           (settings_.is_private || (!job.empty() && process.description.job == job));
  });
  Save(std::move(snapshot), nullptr);
}

void Daemon::Save(flight::Snapshot snapshot, const Reply<v1::Capture>& reply) {
  uint64_t most_bytes = 0;
  for (const flight::FlightHistory& history : snapshot.histories) most_bytes += history.bytes();
  // A full disk is often why the job died, so its snapshot may take a small share of the reserve.
  const uint64_t min_free =
      snapshot.info.trigger == "death"
          ? std::min(settings_.min_free_bytes, kSharesOfReserve * (most_bytes + kMetadataBytes))
          : settings_.min_free_bytes;
  const absl::Status room = CheckRoomFor(snapshot.owner, min_free).status();
  absl::StatusOr<capture::CaptureStore::NewFile> file =
      room.ok() ? store_.CreateFile(snapshot.owner, snapshot.key) : room;
  if (file.ok()) {
    SavingSnapshot& saving = saving_.emplace_back();
    saving.owner = snapshot.owner;
    saving.key = snapshot.key;
    saving.most_bytes = most_bytes;
    if (reply) saving.replies.push_back(reply);
    saving.saved = flight::SaveSnapshot(std::move(snapshot), *std::move(file),
                                        reply ? "" : settings_.flight.snapshot_dir);
  } else if (reply) {
    reply(file.status());
  } else {
    spdlog::error("{}, but no snapshot is saved: {}", ForTerminal(snapshot.info.end_reason),
                  MessageOf(file.status()));
  }
}

bool Daemon::Advance(SavingSnapshot& snapshot) {
  if (snapshot.saved.wait_for(0s) != std::future_status::ready) return false;
  const v1::Capture capture = snapshot.saved.get();
  spdlog::info("snapshot {} saved because {}", capture.id(), ForTerminal(capture.end_reason()));
  // Whoever asked for the snapshot gets its warnings in the reply.
  const auto level = snapshot.replies.empty() ? spdlog::level::warn : spdlog::level::info;
  for (const std::string& warning : capture.warnings())
    spdlog::log(level, "snapshot {}: {}", capture.id(), warning);
  Store(capture);
  for (const Reply<v1::Capture>& reply : snapshot.replies) reply(capture);
  return true;
}

}  // namespace tracerd::core
