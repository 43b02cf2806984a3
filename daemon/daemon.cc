#include "daemon/daemon.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "daemon/selector.h"
#include "trace/base/text.h"
#include "trace/model/source_names.h"

namespace tracerd {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kDefaultMaxBytes = uint64_t{4} << 30;
constexpr uint64_t kSmallestMaxBytes = uint64_t{128} << 10;
constexpr uint64_t kLongestWindow = uint64_t{1} << 50;  // in steps or microseconds
constexpr int kCapturesPerPage = 500;
constexpr uint32_t kMaxSampleRateHz = 1000;
constexpr size_t kFlightWindows = 2;
// The rings hold far more than the flight recorder's sources write in this time.
constexpr auto kFlightPeriod = 250ms;
constexpr uint64_t kLongestWatchPeriodUs = 3'600'000'000;

// Each wake-up costs about as much as a few hundred events, but draining often keeps a busy
// thread's writes within the same few cache-warm chunks.
std::chrono::milliseconds DrainPeriod(uint64_t words_last_time, bool is_awaited) {
  if (words_last_time > abi::kMaxRingWords / 16) return 0ms;
  if (is_awaited) return 1ms;
  return words_last_time > abi::kChunkWords ? 5ms : 10ms;
}

absl::Status CheckRequest(const v1::StartCaptureRequest& request) {
  const auto& pids = request.selector().pids();
  if (std::any_of(pids.begin(), pids.end(), [](int32_t pid) { return pid <= 0; })) {
    return absl::InvalidArgumentError("a pid must be positive.");
  }
  if (request.max_bytes() != 0 && request.max_bytes() < kSmallestMaxBytes) {
    return absl::InvalidArgumentError(
        fmt::format("the size limit must be at least {}.", FormatBytes(kSmallestMaxBytes)));
  }
  if (request.step_on().size() > abi::Window().step_on.size()) {
    return absl::InvalidArgumentError("the name of a step may be 256 bytes long at most.");
  }
  if (std::max({request.delay_us(), request.duration_us(), request.skip_steps(), request.steps()}) >
      kLongestWindow) {
    return absl::InvalidArgumentError("the window is too long. Leave it out for no limit.");
  }
  if (request.sample_rate_hz() > kMaxSampleRateHz) {
    return absl::InvalidArgumentError(
        fmt::format("the sample rate may be {} Hz at most.", kMaxSampleRateHz));
  }
  return absl::OkStatus();
}

v1::Process Describe(const TracedProcess& process) {
  const Process& who = process.description();
  v1::Process out;
  out.set_pid(static_cast<int32_t>(who.pid));
  out.set_parent_pid(static_cast<int32_t>(who.parent_pid));
  out.set_command(who.command);
  out.set_job(who.job);
  if (who.rank) out.set_rank(*who.rank);
  if (who.world_size) out.set_world_size(*who.world_size);
  out.set_steps(process.steps());
  out.set_step_rule(std::string(kStepRuleNames[static_cast<size_t>(process.step_rule())]));
  for (const Recording* recording : process.recordings()) {
    if (!recording->capture_id().empty()) out.add_capture_ids(recording->capture_id());
  }
  return out;
}

// Sorts newest first, and serves as a page token.
std::string SortKey(const v1::Capture& capture) {
  return fmt::format("{:020}-{}", INT64_MAX - std::max<int64_t>(capture.start_us(), 0),
                     capture.id());
}

}  // namespace

Daemon::Daemon(EventLoop& loop, UniqueFd agent_listener, CaptureStore store, Settings settings)
    : loop_(loop),
      store_(std::move(store)),
      settings_(std::move(settings)),
      agents_(loop, std::move(agent_listener),
              {.on_attached = [this](TracedProcess& process) { OnAttached(process); },
               .on_applied = [this] { TickSoon(); },
               .on_gone = [this](TracedProcess& process) { OnGone(process); }}),
      flight_(settings_, clock_) {
  Tick();
}

void Daemon::OnAttached(TracedProcess& process) {
  spdlog::debug("process {} attached", process.description().pid);
  clock_.Update();
  for (Active& active : active_) active.capture->Offer(process);
  flight_.OnAttached(process);
  process.Drain(clock_);
  process.SendScheduleIfStale();
}

void Daemon::OnGone(TracedProcess& process) {
  spdlog::debug("process {} left", process.description().pid);
  process.Drain(clock_);
  for (Active& active : active_) active.capture->OnProcessGone(process);
  flight_.OnGone(process);
}

void Daemon::TickSoon() {
  next_tick_ = loop_.After(0ms, [this] { Tick(); });
}

void Daemon::Tick() {
  clock_.Update();
  const uint64_t words = DrainProcesses();
  active_.remove_if([this](Active& active) { return Advance(active); });
  for (Snapshot& snapshot : is_shutting_down_ ? flight_.Conclude() : flight_.Advance())
    Save(std::move(snapshot), nullptr);
  saving_.remove_if([this](SavingSnapshot& snapshot) { return Advance(snapshot); });
  for (TracedProcess* process : agents_.processes()) process->SendScheduleIfStale();
  if (active_.empty() && saving_.empty() && on_shut_down_) std::exchange(on_shut_down_, nullptr)();

  const bool is_awaited = std::any_of(active_.begin(), active_.end(), [](const Active& active) {
    return active.start_reply || active.capture->phase() > Capture::Phase::kRunning;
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
  const auto must_wait = [&](const Recording* recording) {
    return std::count(backed_up.begin(), backed_up.end(), recording->window().capture) != 0;
  };
  uint64_t words = 0;
  for (TracedProcess* process : agents_.processes()) {
    const std::vector<Recording*>& recordings = process->recordings();
    if (std::none_of(recordings.begin(), recordings.end(), must_wait))
      words += process->Drain(clock_);
  }
  return words;
}

bool Daemon::Advance(Active& active) {
  Capture& capture = *active.capture;
  if (capture.BeginIfDue()) {
    for (TracedProcess* process : agents_.processes()) capture.Offer(*process);
  }
  capture.Advance();
  if (active.start_reply && capture.HasStarted()) {
    v1::Capture started = capture.Describe();
    if (capture.request().selector().run()) started.set_run_variable(capture.RunVariable());
    std::exchange(active.start_reply, nullptr)(std::move(started));
  }
  if (capture.phase() != Capture::Phase::kDone) return false;
  const v1::Capture finished = capture.Describe();
  store_.Add(finished);
  spdlog::info("capture {} ended because {}: {}, {} lost, {}", finished.id(), finished.end_reason(),
               Plural(finished.events(), "event"), FormatCount(finished.lost()),
               FormatBytes(finished.bytes()));
  for (const auto& callback : active.on_finished) callback(finished);
  return true;
}

absl::Status Daemon::CheckDiskSpace() const {
  if (const uint64_t free = FreeBytes(store_.directory()); free < settings_.min_free_bytes) {
    return absl::ResourceExhaustedError(fmt::format(
        "only {} is free in {}, and the daemon leaves {}. Free some space, for example "
        "with `tracectl rm`.",
        FormatBytes(free), store_.directory().string(), FormatBytes(settings_.min_free_bytes)));
  }
  return absl::OkStatus();
}

absl::Status Daemon::CheckRoomFor(const v1::StartCaptureRequest& request) const {
  if (is_shutting_down_) return absl::UnavailableError("the daemon is shutting down.");
  if (active_.size() + (settings_.flight.is_on ? kFlightWindows : 0) >= abi::kMaxWindows) {
    return absl::ResourceExhaustedError(
        fmt::format("{} captures are running, which is the limit. End one with `tracectl stop ID`.",
                    active_.size()));
  }
  RETURN_IF_ERROR(CheckDiskSpace());
  if (request.selector().run()) return absl::OkStatus();
  bool has_match = false;
  for (const TracedProcess* process : agents_.processes()) {
    if (!Matches(request.selector(), 0, process->identity())) continue;
    has_match = true;
    for (const Recording* other : process->recordings()) {
      const std::string_view name = abi::TextOf(other->window().step_on);
      if (request.step_on().empty() || name.empty() || name == request.step_on()) continue;
      return absl::FailedPreconditionError(
          fmt::format("another capture already counts the steps of process {} on \"{}\". Use that "
                      "name, or wait.",
                      process->description().pid, name));
    }
  }
  return has_match ? absl::OkStatus()
                   : ExplainNoMatch(request.selector(), !agents_.processes().empty());
}

absl::StatusOr<std::unique_ptr<Capture>> Daemon::CreateCapture(
    const v1::StartCaptureRequest& request) {
  ASSIGN_OR_RETURN(const SourceSet sources,
                   ParseSources({request.sources().begin(), request.sources().end()}));
  ASSIGN_OR_RETURN(SourceSet skips,
                   ParseScopes({request.scopes().begin(), request.scopes().end()}));
  if (request.outermost()) skips |= kSkipInnerOps;
  RETURN_IF_ERROR(CheckRequest(request));
  RETURN_IF_ERROR(CheckRoomFor(request));
  ASSIGN_OR_RETURN(CaptureStore::NewFile file, store_.CreateFile());
  spdlog::info("capture {} started, recording {}", file.id, fmt::join(SourceNames(sources), ","));
  const DiskLimits limits{request.max_bytes() != 0 ? request.max_bytes() : kDefaultMaxBytes,
                          settings_.min_free_bytes, store_.directory()};
  clock_.Update();
  return std::make_unique<Capture>(request, sources | skips, std::move(file), limits, clock_);
}

void Daemon::StartCapture(const v1::StartCaptureRequest& request, const Reply<v1::Capture>& reply) {
  agents_.CatchUp();
  absl::StatusOr<std::unique_ptr<Capture>> capture = CreateCapture(request);
  if (!capture.ok()) return reply(capture.status());
  never_stopped_.insert((*capture)->id());
  active_.push_back({*std::move(capture), reply, {}});
  Tick();
}

absl::StatusOr<std::string> Daemon::IdToStop() const {
  std::vector<std::string> running;
  for (const Active& active : active_) running.push_back(active.capture->id());
  if (running.size() == 1) return running.front();
  if (running.size() > 1) {
    return absl::FailedPreconditionError(
        fmt::format("{} captures are running. Name the one to stop: {}.", running.size(),
                    fmt::join(running, ", ")));
  }
  const std::vector<v1::Capture> all = AllCaptures();
  if (!all.empty()) return all.front().id();
  return absl::NotFoundError("there is no capture to stop. `tracectl start` begins one.");
}

void Daemon::StopCapture(const v1::StopCaptureRequest& request,
                         const Reply<v1::StopCaptureResponse>& reply) {
  agents_.CatchUp();
  const absl::StatusOr<std::string> id = request.id().empty() ? IdToStop() : request.id();
  if (!id.ok()) return reply(id.status());
  Active* active = FindActive(*id);
  const bool had_ended = active == nullptr || active->capture->phase() > Capture::Phase::kRunning;
  const bool is_repeat = never_stopped_.erase(*id) == 0;
  const auto answer = [reply, had_ended, is_repeat](const v1::Capture& capture) {
    v1::StopCaptureResponse response;
    *response.mutable_capture() = capture;
    response.set_had_ended(had_ended);
    response.set_is_repeat(is_repeat);
    reply(std::move(response));
  };
  if (active == nullptr) {
    const absl::StatusOr<v1::Capture> stored = store_.Find(*id);
    return stored.ok() ? answer(*stored) : reply(stored.status());
  }
  for (const v1::ProcessExit& exit : request.exits()) active->capture->SetExit(exit);
  active->on_finished.emplace_back(answer);
  active->capture->Stop(request.exits().empty() ? "it was stopped" : "its command exited");
  Tick();
}

void Daemon::Shutdown(std::function<void()> done) {
  if (std::exchange(is_shutting_down_, true)) return;
  agents_.CatchUp();
  on_shut_down_ = std::move(done);
  for (Active& active : active_) active.capture->Stop("the daemon shut down");
  Tick();
}

v1::ListProcessesResponse Daemon::ListProcesses() {
  agents_.CatchUp();
  v1::ListProcessesResponse response;
  for (const TracedProcess* process : agents_.processes())
    *response.add_processes() = Describe(*process);
  return response;
}

absl::StatusOr<v1::Activity> Daemon::GetActivity(const v1::WatchActivityRequest& request) {
  if (request.period_us() > kLongestWatchPeriodUs)
    return absl::InvalidArgumentError("the period may be an hour at most.");
  agents_.CatchUp();
  v1::Activity activity;
  for (TracedProcess* process : agents_.processes()) {
    if (!Matches(request.selector(), 0, process->identity())) continue;
    process->Drain(clock_);
    v1::ProcessActivity& out = *activity.add_processes();
    *out.mutable_process() = Describe(*process);
    flight_.Describe(*process, (request.period_us() * 1us + 3s) / 1ns, out);
  }
  TickSoon();
  return activity;
}

absl::StatusOr<Daemon::StackTargets> Daemon::FindStackTargets(const v1::Selector& selector) {
  agents_.CatchUp();
  StackTargets targets;
  for (const TracedProcess* process : agents_.processes()) {
    if (Matches(selector, 0, process->identity()))
      targets.emplace_back(Describe(*process), process->sample_target());
  }
  if (targets.empty()) return ExplainNoMatch(selector, !agents_.processes().empty());
  return targets;
}

void Daemon::TakeSnapshot(const v1::TakeSnapshotRequest& request, const Reply<v1::Capture>& reply) {
  agents_.CatchUp();
  DrainProcesses();
  absl::StatusOr<Snapshot> snapshot = flight_.TakeSnapshot(request);
  if (!snapshot.ok()) return reply(snapshot.status());
  Save(*std::move(snapshot), reply);
  TickSoon();
}

void Daemon::Save(Snapshot snapshot, const Reply<v1::Capture>& reply) {
  const absl::Status room = CheckDiskSpace();
  absl::StatusOr<CaptureStore::NewFile> file = room.ok() ? store_.CreateFile() : room;
  if (file.ok()) {
    const std::string copy_dir = reply ? "" : settings_.flight.snapshot_dir;
    saving_.push_back({SaveSnapshot(std::move(snapshot), *std::move(file), copy_dir), reply});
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
  store_.Add(capture);
  spdlog::info("snapshot {} saved because {}", capture.id(), ForTerminal(capture.end_reason()));
  for (const std::string& warning : capture.warnings())
    spdlog::warn("snapshot {}: {}", capture.id(), warning);
  if (snapshot.reply) snapshot.reply(capture);
  return true;
}

v1::GetStatusResponse Daemon::GetStatus() {
  agents_.CatchUp();
  v1::GetStatusResponse response;
  response.set_version(TRACERD_VERSION);
  response.set_pid(getpid());
  response.set_uptime_us((Capture::Clock::now() - started_) / 1us);
  response.set_state_dir(ToValidUtf8(store_.directory().string()));
  response.set_processes(agents_.processes().size());
  response.set_stored_captures(store_.captures().size());
  for (const auto& [id, capture] : store_.captures()) {
    response.set_stored_bytes(response.stored_bytes() + capture.bytes());
  }
  response.set_has_flight_recorder(settings_.flight.is_on);
  if (settings_.flight.is_on)
    response.set_flight_run_variable(abi::FormatRun(FlightWindow(settings_.flight)));
  response.set_free_bytes(FreeBytes(store_.directory()));
  for (const Active& active : active_) *response.add_running() = active.capture->Describe();
  return response;
}

std::vector<v1::Capture> Daemon::AllCaptures() const {
  std::map<std::string, v1::Capture> sorted;
  for (const auto& [id, capture] : store_.captures()) sorted[SortKey(capture)] = capture;
  for (const Active& active : active_) {
    const v1::Capture capture = active.capture->Describe();
    sorted[SortKey(capture)] = capture;
  }
  std::vector<v1::Capture> all;
  all.reserve(sorted.size());
  for (auto& [key, capture] : sorted) all.push_back(std::move(capture));
  return all;
}

v1::ListCapturesResponse Daemon::ListCaptures(const v1::ListCapturesRequest& request) const {
  v1::ListCapturesResponse response;
  for (v1::Capture& capture : AllCaptures()) {
    if (SortKey(capture) < request.page_token()) continue;
    if (response.captures_size() == kCapturesPerPage) {
      response.set_next_page_token(SortKey(capture));
      break;
    }
    *response.add_captures() = std::move(capture);
  }
  return response;
}

Daemon::Active* Daemon::FindActive(const std::string& id) {
  for (Active& active : active_) {
    if (active.capture->id() == id) return &active;
  }
  return nullptr;
}

absl::Status Daemon::CheckNotRunning(const std::string& id) {
  if (FindActive(id) == nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(
      fmt::format("capture {0} is still running. End it with `tracectl stop {0}` first.", id));
}

absl::StatusOr<UniqueFd> Daemon::OpenTrace(const std::string& id) {
  RETURN_IF_ERROR(CheckNotRunning(id));
  return store_.OpenFile(id);
}

absl::Status Daemon::DeleteCapture(const std::string& id) {
  RETURN_IF_ERROR(CheckNotRunning(id));
  never_stopped_.erase(id);
  return store_.Delete(id);
}

}  // namespace tracerd
