// Owns the daemon's parts, passes the processes' comings and goings on to them, and gives each its
// turn after every drain. It lives on the event loop's thread.
#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "daemon/core/capture_runner.h"
#include "daemon/core/job_records.h"
#include "daemon/core/process_directory.h"
#include "daemon/core/snapshot_saver.h"
#include "daemon/runtime/event_loop.h"

namespace tracerd::core {

// What a call needs to read the history on its own thread.
struct HistoryView {
  std::filesystem::path file;
  std::shared_future<void> is_up_to_date;
  std::vector<flight::JobName> running;
};

class Daemon {
 public:
  Daemon(runtime::EventLoop& loop, runtime::Listener& agent_listener, capture::CaptureStore store,
         runtime::Settings settings);

  const runtime::Settings& settings() const { return settings_; }
  void Reconfigure(runtime::Settings settings);
  Catalog& catalog() { return catalog_; }
  ProcessDirectory& processes() { return processes_; }

  // The calls that bring the next turn forward.
  void StartCapture(const runtime::Caller& caller, const v1::StartCaptureRequest& request,
                    const Reply<v1::Capture>& reply);
  void StopCapture(const runtime::Caller& caller, const v1::StopCaptureRequest& request,
                   const Reply<v1::StopCaptureResponse>& reply);
  void TakeSnapshot(const runtime::Caller& caller, const v1::TakeSnapshotRequest& request,
                    const Reply<v1::Capture>& reply);
  absl::StatusOr<v1::Activity> GetActivity(const v1::WatchActivityRequest& request);
  // Saves the flight recorder of the jobs that still run.
  void SnapshotRunningJobs(const std::string& reason);

  absl::StatusOr<HistoryView> ViewHistory(const runtime::Caller& caller);
  // Any thread may use the result.
  absl::StatusOr<const history::IncidentFeed*> FindIncidentFeed();

  v1::GetStatusResponse GetStatus(const runtime::Caller& caller);
  runtime::Readings TakeReadings();

  // Finishes every capture, and then calls `done`.
  void Shutdown(std::function<void()> done);

 private:
  void OnAttached(agents::TracedProcess& process);
  void OnRelabelled(agents::TracedProcess& process);
  void OnGone(agents::TracedProcess& process);
  void OnRefused(const agents::Refusal& refusal);
  void Tick();
  void TickSoon();
  uint64_t DrainProcesses();
  void PassNewsOn();

  runtime::EventLoop& loop_;
  runtime::Settings settings_;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  decode::HostClock clock_;
  Catalog catalog_;
  agents::AgentServer agents_;
  CaptureRunner captures_;
  flight::FlightRecorder flight_;
  SnapshotSaver snapshots_;
  ProcessDirectory processes_;
  std::optional<JobRecords> records_;
  runtime::EventLoop::Watch next_tick_;
  runtime::EventLoop::Watch tidying_;
  bool is_shutting_down_ = false;
  std::function<void()> on_shut_down_;
};

}  // namespace tracerd::core
