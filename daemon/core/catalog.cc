#include "daemon/core/catalog.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/text.h"
#include "daemon/capture/admission.h"
#include "daemon/capture/ownership.h"
#include "daemon/capture/retention.h"
#include "proto/capture_job.h"
#include "proto/clock.h"

namespace tracerd::core {
namespace {

constexpr int kCapturesPerPage = 500;

// Sorts newest first, and serves as a page token.
std::string SortKey(const v1::Capture& capture) {
  return fmt::format("{:020}-{}", INT64_MAX - std::max<int64_t>(capture.start_us(), 0),
                     capture.id());
}

bool IsRunning(const v1::Capture& capture) { return capture.state() < v1::Capture::STATE_FINISHED; }

}  // namespace

void Catalog::AddRunning(const capture::Capture& capture) {
  running_.push_back(&capture);
  never_stopped_.insert(capture.id());
  stored_bytes_[capture.owner()] = store_.BytesOf(capture.owner());
}

bool Catalog::HasRunning(const std::string& id) const {
  return std::ranges::find(running_, id, &capture::Capture::id) != running_.end();
}

void Catalog::Store(const v1::Capture& capture) {
  std::erase_if(running_, [&](const auto* running) { return running->id() == capture.id(); });
  store_.Add(capture);
  totals_.events += capture.events();
  totals_.lost += capture.lost();
  ++(capture.trigger().empty() ? totals_.captures : totals_.snapshots[capture.trigger()]);
  Tidy();
}

void Catalog::Tidy() {
  totals_.expired +=
      capture::ApplyRetention(store_, settings_.limits, abi::ReadClockNs(CLOCK_REALTIME) / 1000);
  stored_bytes_.clear();
  for (const capture::Capture* running : running_)
    stored_bytes_[running->owner()] = store_.BytesOf(running->owner());
  std::erase_if(never_stopped_, [&](const std::string& id) {
    return !store_.captures().contains(id) && !HasRunning(id);
  });
}

void Catalog::DeleteCopied() {
  for (const auto& [id, capture] : std::map(store_.captures())) {
    if (!capture.copy_path().empty()) store_.Delete(capture).IgnoreError();
  }
}

uint64_t Catalog::RunningBytesOf(const runtime::Owner& owner) const {
  uint64_t bytes = 0;
  for (const capture::Capture* running : running_)
    bytes += running->owner() == owner ? running->bytes() : 0;
  return bytes;
}

uint64_t Catalog::RecentBytesOf(const runtime::Owner& owner) const {
  const auto stored = stored_bytes_.find(owner);
  return (stored != stored_bytes_.end() ? stored->second : 0) + RunningBytesOf(owner);
}

absl::StatusOr<uint64_t> Catalog::RoomFor(const runtime::Owner& owner, uint64_t min_free) const {
  uint64_t used = store_.BytesOf(owner) + RunningBytesOf(owner);
  uint64_t promised = 0;
  for (const auto& [whose, bytes] : promised_) {
    promised += bytes;
    used += whose == owner ? bytes : 0;
  }
  return capture::RoomOnDisk(owner, used, promised, min_free, settings_);
}

std::vector<v1::Capture> Catalog::CapturesOf(const runtime::Caller& caller) const {
  std::map<std::string, v1::Capture> sorted;
  for (const auto& [id, capture] : store_.captures()) {
    if (caller.MaySee(capture::OwnerOf(capture))) sorted[SortKey(capture)] = capture;
  }
  for (const capture::Capture* running : running_) {
    if (!caller.MaySee(running->owner())) continue;
    const v1::Capture capture = running->Describe();
    sorted[SortKey(capture)] = capture;
  }
  std::vector<v1::Capture> all;
  all.reserve(sorted.size());
  for (auto& [key, capture] : sorted) all.push_back(std::move(capture));
  return all;
}

absl::StatusOr<v1::Capture> Catalog::Find(const runtime::Caller& caller,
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

std::optional<v1::Capture> Catalog::FindByKey(const runtime::Owner& owner,
                                              const std::string& key) const {
  if (key.empty()) return std::nullopt;
  for (const capture::Capture* running : running_) {
    if (running->owner() == owner && running->request().key() == key) return running->Describe();
  }
  for (const auto& [id, capture] : store_.captures()) {
    if (capture::OwnerOf(capture) == owner && capture.key() == key) return capture;
  }
  return std::nullopt;
}

// An operator must name a job or an id to stop a user's.
absl::StatusOr<v1::Capture> Catalog::FindToStop(const runtime::Caller& caller,
                                                const std::string& job) const {
  std::vector<v1::Capture> all = CapturesOf(caller);
  std::erase_if(all, [&](const v1::Capture& capture) {
    return job.empty() ? capture::OwnerOf(capture) != caller.user : !v1::IsOfJob(capture, job);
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

absl::StatusOr<v1::Capture> Catalog::FindFinished(const runtime::Caller& caller,
                                                  const std::string& name) {
  ASSIGN_OR_RETURN(v1::Capture capture, Find(caller, name));
  if (!HasRunning(capture.id())) return capture;
  return absl::FailedPreconditionError(
      fmt::format("capture {0} is still running. End it with `tracectl stop {0}` first.", name));
}

v1::ListCapturesResponse Catalog::ListCaptures(const runtime::Caller& caller,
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

absl::StatusOr<UniqueFd> Catalog::OpenTrace(const runtime::Caller& caller, const std::string& id) {
  ASSIGN_OR_RETURN(const v1::Capture capture, FindFinished(caller, id));
  spdlog::info("capture {} downloaded by {}", capture.id(), caller.name);
  return store_.OpenFile(capture);
}

absl::Status Catalog::DeleteCapture(const runtime::Caller& caller, const std::string& id) {
  ASSIGN_OR_RETURN(const v1::Capture capture, FindFinished(caller, id));
  RETURN_IF_ERROR(store_.Delete(capture));
  spdlog::info("capture {} deleted by {}", capture.id(), caller.name);
  Tidy();
  return absl::OkStatus();
}

void Catalog::Describe(const runtime::Caller& caller, v1::GetStatusResponse& status) const {
  status.set_state_dir(ToValidUtf8(store_.directory().string()));
  status.set_free_bytes(FreeBytes(store_.directory()));
  for (const auto& [id, capture] : store_.captures()) {
    if (!caller.MaySee(capture::OwnerOf(capture))) continue;
    status.set_stored_captures(status.stored_captures() + 1);
    status.set_stored_bytes(status.stored_bytes() + capture.bytes());
  }
  for (const capture::Capture* running : running_) {
    if (caller.MaySee(running->owner())) *status.add_running() = running->Describe();
  }
}

}  // namespace tracerd::core
