#include "daemon/core/snapshot_saver.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/text.h"
#include "daemon/capture/admission.h"
#include "daemon/capture/ownership.h"
#include "daemon/capture/selector.h"
#include "daemon/core/process_directory.h"

namespace tracerd::core {
namespace {

using namespace std::chrono_literals;

// Of one user. Each has a thread, and a copy of the histories.
constexpr ptrdiff_t kMostSnapshotsAtOnce = 8;
constexpr uint64_t kSharesOfReserve = 4;
constexpr uint64_t kMetadataBytes = uint64_t{64} << 10;  // of a snapshot, roughly

}  // namespace

void SnapshotSaver::Take(const runtime::Caller& caller, const v1::TakeSnapshotRequest& request,
                         const Reply<v1::Capture>& reply) {
  const runtime::Owner owner = capture::OwnerOf(request.selector());
  if (const absl::Status status = capture::CheckKey(request.key()); !status.ok())
    return reply(status);
  if (const std::optional<v1::Capture> same = catalog_.FindByKey(owner, request.key()))
    return reply(*same);
  for (Saving& saving : saving_) {
    if (!saving.key.empty() && saving.key == request.key() && saving.owner == owner)
      return saving.replies.push_back(reply);
  }
  if (std::ranges::count(saving_, owner, &Saving::owner) >= kMostSnapshotsAtOnce)
    return reply(
        absl::ResourceExhaustedError("too many snapshots are being saved. Try again soon."));
  absl::StatusOr<flight::Snapshot> snapshot = flight_.TakeSnapshot(request);
  if (absl::IsNotFound(snapshot.status()))
    return reply(BlameRefusalOr(agents_, request.selector(), snapshot.status()));
  if (!snapshot.ok()) return reply(snapshot.status());
  const auto has_succeeded = [](const model::Process& each) {
    return !each.worker.empty() || (each.is_gone && !each.exit_signal && each.exit_code == 0);
  };
  if (request.only_if_failed() && std::ranges::all_of(snapshot->processes, has_succeeded))
    return reply(absl::FailedPreconditionError("the job succeeded, so nothing was saved."));
  WarnOfRefused(*snapshot, [&](const agents::ProcessIdentity& process) {
    return capture::Matches(request.selector(), 0, process);
  });
  spdlog::info("snapshot of {} asked for by {}", capture::DescribeSelector(request.selector()),
               caller.name);
  Save(*std::move(snapshot), reply);
}

void SnapshotSaver::SaveJobs(std::vector<flight::Snapshot> snapshots) {
  for (flight::Snapshot& snapshot : snapshots) {
    const std::string job = capture::CommonJob(snapshot.processes);
    WarnOfRefused(snapshot, [&](const agents::ProcessIdentity& process) {
      return runtime::OwnerOfProcessesOf(process.uid) == snapshot.owner &&
             (settings_.is_private || (!job.empty() && process.description.job == job));
    });
    Save(std::move(snapshot), nullptr);
  }
}

void SnapshotSaver::WarnOfRefused(
    flight::Snapshot& snapshot,
    const std::function<bool(const agents::ProcessIdentity&)>& belongs) const {
  for (const agents::Refusal* refusal : agents_.refusals().OfLastMinute()) {
    if (!belongs(refusal->identity)) continue;
    if (const auto warning = agents::NewWarning(*refusal, snapshot.info.warnings))
      snapshot.info.warnings.push_back(*warning);
  }
}

void SnapshotSaver::Save(flight::Snapshot snapshot, const Reply<v1::Capture>& reply) {
  uint64_t most_bytes = 0;
  for (const flight::FlightHistory& history : snapshot.histories) most_bytes += history.bytes();
  // A full disk is often why the job died, so its snapshot may take a small share of the reserve.
  const uint64_t min_free =
      snapshot.info.trigger == "death"
          ? std::min(settings_.min_free_bytes, kSharesOfReserve * (most_bytes + kMetadataBytes))
          : settings_.min_free_bytes;
  const absl::Status room = catalog_.RoomFor(snapshot.owner, min_free).status();
  absl::StatusOr<capture::CaptureStore::NewFile> file =
      room.ok() ? catalog_.store().CreateFile(snapshot.owner, snapshot.key) : room;
  std::optional<flight::Report> report;
  if (const model::TraceInfo& info = snapshot.info; snapshot.job && info.trigger != "request")
    report = {*snapshot.job, info.end, info.trigger, info.end_reason};
  if (report && !file.ok()) reports_.push_back(*report);
  if (file.ok()) {
    Saving& saving = saving_.emplace_back();
    saving.report = std::move(report);
    saving.owner = snapshot.owner;
    saving.key = snapshot.key;
    saving.most_bytes = most_bytes;
    catalog_.Promise(saving.owner, saving.most_bytes);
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

void SnapshotSaver::Advance() {
  saving_.remove_if([this](Saving& snapshot) { return Advance(snapshot); });
}

bool SnapshotSaver::Advance(Saving& snapshot) {
  if (snapshot.saved.wait_for(0s) != std::future_status::ready) return false;
  const v1::Capture capture = snapshot.saved.get();
  spdlog::info("snapshot {} saved because {}", capture.id(), ForTerminal(capture.end_reason()));
  // Whoever asked for the snapshot gets its warnings in the reply.
  const auto level = snapshot.replies.empty() ? spdlog::level::warn : spdlog::level::info;
  for (const std::string& warning : capture.warnings())
    spdlog::log(level, "snapshot {}: {}", capture.id(), warning);
  catalog_.Release(snapshot.owner, snapshot.most_bytes);
  catalog_.Store(capture);
  if (snapshot.report) {
    snapshot.report->snapshot = capture.id();
    snapshot.report->trace = catalog_.store().PathOf(snapshot.owner, capture.id(), ".trd");
    reports_.push_back(*std::move(snapshot.report));
  }
  for (const Reply<v1::Capture>& reply : snapshot.replies) reply(capture);
  return true;
}

}  // namespace tracerd::core
