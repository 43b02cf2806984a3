#include "daemon/core/capture_runner.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/text.h"
#include "daemon/capture/admission.h"
#include "daemon/capture/ownership.h"
#include "daemon/capture/selector.h"
#include "daemon/core/process_directory.h"
#include "trace/model/source_names.h"

namespace tracerd::core {
namespace {

constexpr uint64_t kDefaultMaxBytes = uint64_t{4} << 30;

}  // namespace

bool CaptureRunner::IsAwaited() const {
  return std::ranges::any_of(active_, [](const Active& active) {
    return !active.on_started.empty() ||
           active.capture->phase() > capture::Capture::Phase::kRunning;
  });
}

std::vector<uint64_t> CaptureRunner::BackedUp() const {
  std::vector<uint64_t> tokens;
  for (const Active& active : active_) {
    if (active.capture->IsBackedUp()) tokens.push_back(active.capture->token());
  }
  return tokens;
}

CaptureRunner::Active* CaptureRunner::FindActive(const std::string& id) {
  for (Active& active : active_) {
    if (active.capture->id() == id) return &active;
  }
  return nullptr;
}

absl::Status CaptureRunner::CheckProcessesFor(const v1::StartCaptureRequest& request) const {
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
             : BlameRefusalOr(agents_, request.selector(),
                              capture::ExplainNoMatch(request.selector(), agents_.processes()));
}

absl::StatusOr<std::unique_ptr<capture::Capture>> CaptureRunner::Create(
    v1::StartCaptureRequest request) {
  ASSIGN_OR_RETURN(const SourceSet sources,
                   model::ParseSources({request.sources().begin(), request.sources().end()}));
  ASSIGN_OR_RETURN(SourceSet skips,
                   model::ParseScopes({request.scopes().begin(), request.scopes().end()}));
  if (request.outermost()) skips |= kSkipInnerOps;
  if (request.no_views()) skips |= kSkipViews;
  RETURN_IF_ERROR(capture::CheckRequest(request, settings_.limits));
  if (is_shutting_down_) return absl::UnavailableError("the daemon is shutting down.");
  const runtime::Owner owner = capture::OwnerOf(request.selector());
  std::vector<runtime::Owner> running;
  running.reserve(active_.size());
  for (const Active& active : active_) running.push_back(active.capture->owner());
  RETURN_IF_ERROR(capture::CheckCaptureCount(owner, running, settings_));
  ASSIGN_OR_RETURN(const uint64_t room, catalog_.RoomFor(owner, settings_.min_free_bytes));
  RETURN_IF_ERROR(CheckProcessesFor(request));
  ASSIGN_OR_RETURN(capture::CaptureStore::NewFile file,
                   catalog_.store().CreateFile(owner, request.key()));
  const capture::DiskLimits disk{
      std::min(request.max_bytes() != 0 ? request.max_bytes() : kDefaultMaxBytes, room),
      settings_.min_free_bytes, catalog_.store().directory()};
  clock_.Update();
  return std::make_unique<capture::Capture>(std::move(request), sources | skips, std::move(file),
                                            disk, settings_.limits, clock_);
}

void CaptureRunner::Start(const runtime::Caller& caller, const v1::StartCaptureRequest& request,
                          const Reply<v1::Capture>& reply) {
  const runtime::Owner owner = capture::OwnerOf(request.selector());
  if (const std::optional<v1::Capture> same = catalog_.FindByKey(owner, request.key())) {
    Active* active = FindActive(same->id());
    return active != nullptr ? active->on_started.push_back(reply) : reply(*same);
  }
  absl::StatusOr<std::unique_ptr<capture::Capture>> capture = Create(request);
  if (!capture.ok()) return reply(capture.status());
  spdlog::info("capture {} started by {}, recording {} of {}", (*capture)->id(), caller.name,
               fmt::join((*capture)->Describe().sources(), ","),
               capture::DescribeSelector(request.selector()));
  catalog_.AddRunning(**capture);
  active_.push_back({*std::move(capture), {reply}, {}});
}

void CaptureRunner::Stop(const runtime::Caller& caller, const v1::StopCaptureRequest& request,
                         const Reply<v1::StopCaptureResponse>& reply) {
  const absl::StatusOr<v1::Capture> found = request.id().empty()
                                                ? catalog_.FindToStop(caller, request.job())
                                                : catalog_.Find(caller, request.id());
  if (!found.ok()) return reply(found.status());
  Active* active = FindActive(found->id());
  const bool had_ended =
      active == nullptr || active->capture->phase() > capture::Capture::Phase::kRunning;
  const bool is_repeat = !catalog_.NoteStop(found->id());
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
}

void CaptureRunner::Shutdown() {
  is_shutting_down_ = true;
  for (Active& active : active_) active.capture->Stop("the daemon shut down");
}

size_t CaptureRunner::Advance() {
  return active_.remove_if([this](Active& active) { return Advance(active); });
}

bool CaptureRunner::Advance(Active& active) {
  capture::Capture& capture = *active.capture;
  if (capture.BeginIfDue()) {
    for (agents::TracedProcess* process : agents_.processes()) capture.Offer(*process);
    for (const agents::Refusal* refusal : agents_.refusals().OfRunningProcesses())
      capture.OnRefused(*refusal);
  }
  // Each may use all that was left when it began, but not several together.
  if (const uint64_t quota = settings_.limits.user_bytes;
      quota != 0 && capture.owner() && catalog_.RecentBytesOf(capture.owner()) > quota) {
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
  catalog_.Store(finished);
  for (const auto& callback : active.on_finished) callback(finished);
  return true;
}

void CaptureRunner::ForEach(const std::function<void(capture::Capture&)>& visit) {
  for (Active& active : active_) visit(*active.capture);
}

void CaptureRunner::OnOverQuota(uint32_t uid) {
  for (Active& active : active_) {
    if (active.capture->owner().value_or(uid) != uid) continue;
    active.capture->WarnOnce(fmt::format(
        "processes of uid {} may be missing, as it has more than the daemon's user-processes of {}",
        uid, settings_.limits.user_processes));
  }
}

}  // namespace tracerd::core
