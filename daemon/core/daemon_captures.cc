// The daemon's answers to the calls that make, find and delete captures.
#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/text.h"
#include "daemon/capture/admission.h"
#include "daemon/capture/ownership.h"
#include "daemon/capture/selector.h"
#include "daemon/core/daemon.h"
#include "trace/model/source_names.h"

namespace tracerd::core {
namespace {

constexpr uint64_t kDefaultMaxBytes = uint64_t{4} << 30;
constexpr int kCapturesPerPage = 500;
// Of one user. Each has a thread, and a copy of the histories.
constexpr ptrdiff_t kMostSnapshotsAtOnce = 8;

// Sorts newest first, and serves as a page token.
std::string SortKey(const v1::Capture& capture) {
  return fmt::format("{:020}-{}", INT64_MAX - std::max<int64_t>(capture.start_us(), 0),
                     capture.id());
}

bool IsRunning(const v1::Capture& capture) { return capture.state() < v1::Capture::STATE_FINISHED; }

}  // namespace

absl::StatusOr<uint64_t> Daemon::CheckRoomFor(const runtime::Owner& owner,
                                              uint64_t min_free) const {
  uint64_t used = store_.BytesOf(owner) + RunningBytesOf(owner);
  uint64_t promised = 0;
  for (const SavingSnapshot& snapshot : saving_) {
    promised += snapshot.most_bytes;
    used += snapshot.owner == owner ? snapshot.most_bytes : 0;
  }
  return capture::RoomOnDisk(owner, used, promised, min_free, settings_);
}

absl::Status Daemon::CheckProcessesFor(const v1::StartCaptureRequest& request) const {
  if (request.selector().run()) return absl::OkStatus();
  bool has_match = request.wait_for_processes();
  for (const agents::TracedProcess* process : agents_.processes()) {
    if (!capture::Matches(request.selector(), 0, process->identity())) continue;
    has_match = true;
    for (const agents::Recording* other : process->recordings()) {
      const std::string_view name = abi::TextOf(other->window().step_on);
      if (request.step_on().empty() || name.empty() || name == request.step_on()) continue;
      return absl::FailedPreconditionError(
          fmt::format("another capture already counts the steps of process {} on \"{}\". Use that "
                      "name, or wait.",
                      process->description().pid, name));
    }
  }
  return has_match
             ? absl::OkStatus()
             : BlameRefusalOr(request.selector(),
                              capture::ExplainNoMatch(request.selector(), agents_.processes()));
}

absl::StatusOr<std::unique_ptr<capture::Capture>> Daemon::CreateCapture(
    v1::StartCaptureRequest request) {
  ASSIGN_OR_RETURN(const SourceSet sources,
                   model::ParseSources({request.sources().begin(), request.sources().end()}));
  ASSIGN_OR_RETURN(SourceSet skips,
                   model::ParseScopes({request.scopes().begin(), request.scopes().end()}));
  if (request.outermost()) skips |= kSkipInnerOps;
  RETURN_IF_ERROR(capture::CheckRequest(request, settings_.limits));
  if (is_shutting_down_) return absl::UnavailableError("the daemon is shutting down.");
  const runtime::Owner owner = capture::OwnerOf(request.selector());
  std::vector<runtime::Owner> running;
  running.reserve(active_.size());
  for (const Active& active : active_) running.push_back(active.capture->owner());
  RETURN_IF_ERROR(capture::CheckCaptureCount(owner, running, settings_));
  ASSIGN_OR_RETURN(const uint64_t room, CheckRoomFor(owner, settings_.min_free_bytes));
  RETURN_IF_ERROR(CheckProcessesFor(request));
  ASSIGN_OR_RETURN(capture::CaptureStore::NewFile file, store_.CreateFile(owner, request.key()));
  const capture::DiskLimits disk{
      std::min(request.max_bytes() != 0 ? request.max_bytes() : kDefaultMaxBytes, room),
      settings_.min_free_bytes, store_.directory()};
  clock_.Update();
  return std::make_unique<capture::Capture>(std::move(request), sources | skips, std::move(file),
                                            disk, settings_.limits, clock_);
}

void Daemon::StartCapture(const runtime::Caller& caller, const v1::StartCaptureRequest& request,
                          const Reply<v1::Capture>& reply) {
  agents_.CatchUp();
  const runtime::Owner owner = capture::OwnerOf(request.selector());
  if (const std::optional<v1::Capture> same = FindByKey(owner, request.key())) {
    Active* active = FindActive(same->id());
    return active != nullptr ? active->on_started.push_back(reply) : reply(*same);
  }
  absl::StatusOr<std::unique_ptr<capture::Capture>> capture = CreateCapture(request);
  if (!capture.ok()) return reply(capture.status());
  spdlog::info("capture {} started by {}, recording {} of {}", (*capture)->id(), caller.name,
               fmt::join((*capture)->Describe().sources(), ","),
               capture::DescribeSelector(request.selector()));
  never_stopped_.insert((*capture)->id());
  active_.push_back({*std::move(capture), {reply}, {}, store_.BytesOf(owner)});
  Tick();
}

// An operator must name a job or an id to stop a user's.
absl::StatusOr<v1::Capture> Daemon::FindToStop(const runtime::Caller& caller,
                                               const std::string& job) const {
  std::vector<v1::Capture> all = CapturesOf(caller);
  std::erase_if(all, [&](const v1::Capture& capture) {
    return job.empty() ? capture::OwnerOf(capture) != caller.user : capture.job() != job;
  });
  if (all.empty())
    return absl::NotFoundError("there is no capture to stop. `tracectl start` begins one.");
  std::vector<std::string> running;
  for (const v1::Capture& capture : all) {
    if (IsRunning(capture)) running.push_back(capture.id());
  }
  if (running.size() < 2)
    return running.empty() ? all.front() : *std::ranges::find_if(all, IsRunning);
  return absl::FailedPreconditionError(
      fmt::format("{} captures are running. Name the one to stop: {}.", running.size(),
                  fmt::join(running, ", ")));
}

void Daemon::StopCapture(const runtime::Caller& caller, const v1::StopCaptureRequest& request,
                         const Reply<v1::StopCaptureResponse>& reply) {
  agents_.CatchUp();
  const absl::StatusOr<v1::Capture> found =
      request.id().empty() ? FindToStop(caller, request.job()) : Find(caller, request.id());
  if (!found.ok()) return reply(found.status());
  Active* active = FindActive(found->id());
  const bool had_ended =
      active == nullptr || active->capture->phase() > capture::Capture::Phase::kRunning;
  const bool is_repeat = never_stopped_.erase(found->id()) == 0;
  const auto answer = [reply, had_ended, is_repeat](const v1::Capture& capture) {
    v1::StopCaptureResponse response;
    *response.mutable_capture() = capture;
    response.set_had_ended(had_ended);
    response.set_is_repeat(is_repeat);
    reply(std::move(response));
  };
  if (active == nullptr) return answer(*found);
  if (!had_ended) spdlog::info("capture {} stopped by {}", found->id(), caller.name);
  for (const v1::ProcessExit& exit : request.exits()) active->capture->SetExit(exit);
  active->on_finished.emplace_back(answer);
  active->capture->Stop(request.exits().empty() ? "it was stopped" : "its command exited");
  Tick();
}

void Daemon::TakeSnapshot(const runtime::Caller& caller, const v1::TakeSnapshotRequest& request,
                          const Reply<v1::Capture>& reply) {
  const runtime::Owner owner = capture::OwnerOf(request.selector());
  if (const absl::Status status = capture::CheckKey(request.key()); !status.ok())
    return reply(status);
  if (const std::optional<v1::Capture> same = FindByKey(owner, request.key())) return reply(*same);
  for (SavingSnapshot& saving : saving_) {
    if (!saving.key.empty() && saving.key == request.key() && saving.owner == owner)
      return saving.replies.push_back(reply);
  }
  if (std::ranges::count(saving_, owner, &SavingSnapshot::owner) >= kMostSnapshotsAtOnce)
    return reply(
        absl::ResourceExhaustedError("too many snapshots are being saved. Try again soon."));
  agents_.CatchUp();
  DrainProcesses();
  absl::StatusOr<flight::Snapshot> snapshot = flight_.TakeSnapshot(request);
  if (absl::IsNotFound(snapshot.status()))
    return reply(BlameRefusalOr(request.selector(), snapshot.status()));
  if (!snapshot.ok()) return reply(snapshot.status());
  WarnOfRefused(*snapshot, [&](const agents::ProcessIdentity& process) {
    return capture::Matches(request.selector(), 0, process);
  });
  spdlog::info("snapshot of {} asked for by {}", capture::DescribeSelector(request.selector()),
               caller.name);
  Save(*std::move(snapshot), reply);
  TickSoon();
}

std::vector<v1::Capture> Daemon::CapturesOf(const runtime::Caller& caller) const {
  std::map<std::string, v1::Capture> sorted;
  for (const auto& [id, capture] : store_.captures()) {
    if (caller.MaySee(capture::OwnerOf(capture))) sorted[SortKey(capture)] = capture;
  }
  for (const Active& active : active_) {
    if (!caller.MaySee(active.capture->owner())) continue;
    const v1::Capture capture = active.capture->Describe();
    sorted[SortKey(capture)] = capture;
  }
  std::vector<v1::Capture> all;
  all.reserve(sorted.size());
  for (auto& [key, capture] : sorted) all.push_back(std::move(capture));
  return all;
}

v1::ListCapturesResponse Daemon::ListCaptures(const runtime::Caller& caller,
                                              const v1::ListCapturesRequest& request) const {
  v1::ListCapturesResponse response;
  for (v1::Capture& capture : CapturesOf(caller)) {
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

std::optional<v1::Capture> Daemon::FindByKey(const runtime::Owner& owner,
                                             const std::string& key) const {
  if (key.empty()) return std::nullopt;
  for (const Active& active : active_) {
    if (active.capture->owner() == owner && active.capture->request().key() == key)
      return active.capture->Describe();
  }
  for (const auto& [id, capture] : store_.captures()) {
    if (capture::OwnerOf(capture) == owner && capture.key() == key) return capture;
  }
  return std::nullopt;
}

absl::StatusOr<v1::Capture> Daemon::Find(const runtime::Caller& caller,
                                         const std::string& name) const {
  // The caller's own come first, so that no user's key can stand in for an operator's id or key.
  const std::vector<v1::Capture> all = CapturesOf(caller);
  if (const auto found = std::ranges::find(all, name, &v1::Capture::id); found != all.end())
    return *found;
  if (std::optional<v1::Capture> own = FindByKey(caller.user, name)) return *std::move(own);
  if (!name.empty() && std::ranges::count(all, name, &v1::Capture::key) == 1)
    return *std::ranges::find(all, name, &v1::Capture::key);
  return absl::NotFoundError(
      fmt::format("there is no capture \"{}\". `tracectl list` shows the ids.",
                  ToValidUtf8(name.substr(0, 128))));
}

absl::StatusOr<v1::Capture> Daemon::FindFinished(const runtime::Caller& caller,
                                                 const std::string& name) {
  ASSIGN_OR_RETURN(v1::Capture capture, Find(caller, name));
  if (FindActive(capture.id()) == nullptr) return capture;
  return absl::FailedPreconditionError(
      fmt::format("capture {0} is still running. End it with `tracectl stop {0}` first.", name));
}

absl::StatusOr<UniqueFd> Daemon::OpenTrace(const runtime::Caller& caller, const std::string& id) {
  ASSIGN_OR_RETURN(const v1::Capture capture, FindFinished(caller, id));
  spdlog::info("capture {} downloaded by {}", capture.id(), caller.name);
  return store_.OpenFile(capture);
}

absl::Status Daemon::DeleteCapture(const runtime::Caller& caller, const std::string& id) {
  ASSIGN_OR_RETURN(const v1::Capture capture, FindFinished(caller, id));
  RETURN_IF_ERROR(store_.Delete(capture));
  spdlog::info("capture {} deleted by {}", capture.id(), caller.name);
  Tidy();
  return absl::OkStatus();
}

}  // namespace tracerd::core
